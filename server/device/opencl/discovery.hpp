#pragma once

#include "server/device/opencl/opencl.hpp"

namespace clmux::server {

/// The devices that the ICD loader offers. No context is created.
v1::DeviceList discover_devices();

/// Creates a context on the device that was listed as `info`.
common::result<open_device> open_listed_device(const v1::Device& info);

}  // namespace clmux::server
