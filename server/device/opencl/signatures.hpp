#pragma once

#include <functional>
#include <string>
#include <vector>

#include "clmux/v1/objects.pb.h"
#include "server/device/opencl/opencl.hpp"

namespace clmux::server {

/// What the driver tells of a kernel. The size of a parameter of a user's own type may be left 0.
v1::KernelSignature read_signature(const open_device& device, const cl::Kernel& kernel);

/// Builds the program's source again, with this text after it.
using extended_build = std::function<common::result<cl::Program>(const std::string& suffix)>;

/// Has the compiler measure the users' own types, since some drivers read past an argument that is too short.
void measure_own_types(const open_device& device, std::vector<v1::KernelSignature>& kernels,
                       const extended_build& build);

}  // namespace clmux::server
