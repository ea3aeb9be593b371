#pragma once

#include "clmux/v1/objects.pb.h"
#include "server/device/opencl/opencl.hpp"

namespace clmux::server {

/// What the driver tells of a kernel. The size of a parameter of a user's own type may be left 0.
v1::KernelSignature read_signature(const open_device& device, const cl::Kernel& kernel);

}  // namespace clmux::server
