#pragma once

#include <string_view>

#include "server/device/driver.hpp"
#include "server/device/opencl/opencl.hpp"

namespace clmux::server {

/// See `driver::build`.
common::result<compiled_program> build_program(const open_device& device, const v1::BuildRequest& request,
                                               std::string_view code, const internal::Compilation* earlier);

}  // namespace clmux::server
