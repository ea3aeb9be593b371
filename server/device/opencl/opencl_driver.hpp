#pragma once

#include "server/device/driver.hpp"

namespace clmux::server {

/// The back end that serves every device.
common::result<std::unique_ptr<driver>> open_opencl_driver(const internal::Start& settings);

}  // namespace clmux::server
