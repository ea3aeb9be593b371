#pragma once

#include "server/device/cuda/api.hpp"
#include "server/device/driver.hpp"

namespace clmux::server::cuda {

using driver_opener = std::function<common::result<std::unique_ptr<driver>>()>;

/// The back end that runs an NVIDIA device through CUDA's driver. `device` is as OpenCL describes it. OpenCL still
/// compiles, usually in another process. If this one must, it calls `open_compiler`, once.
common::result<std::unique_ptr<driver>> open_driver(const api& calls, v1::Device device, std::size_t lanes,
                                                    driver_opener open_compiler);

}  // namespace clmux::server::cuda
