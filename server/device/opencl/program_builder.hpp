#pragma once

#include <string_view>

#include "server/device/command.hpp"
#include "server/device/opencl/opencl.hpp"

namespace clmux::server {

/// See `driver::build`.
common::result<built_program> build_program(const open_device& device, const v1::BuildRequest& request,
                                            std::string_view code);

}  // namespace clmux::server
