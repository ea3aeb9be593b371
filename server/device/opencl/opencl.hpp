#pragma once

// OpenCL, for this directory alone. Intel's FPGA runtime reports version 1.0 and fills no entry point past 2.0, so
// anything newer than 1.2 is called only where the device says that it has it.
#define CL_HPP_TARGET_OPENCL_VERSION 300
#define CL_HPP_MINIMUM_OPENCL_VERSION 110
#include <CL/opencl.hpp>

#include <string_view>

#include "common/base/driver_status.hpp"
#include "common/base/result.hpp"
#include "common/protocol/device_info.hpp"

namespace clmux::server {

/// A device that this process has opened.
struct open_device {
  cl::Platform platform;
  cl::Device device;
  cl::Context context;
  v1::Device info;
};

[[nodiscard]] inline tl::unexpected<common::error> fail_driver(std::string_view action, cl_int status,
                                                               common::error_code code = common::error_code::runtime) {
  auto failure = common::fail(code, "the driver could not {}: {}", action, common::driver_status_text(status));
  failure.value().driver_status = status;
  return failure;
}

using common::has_extension;

inline bool is_nvidia(const v1::Device& device) { return device.platform().name() == "NVIDIA CUDA"; }
inline bool is_pocl(const v1::Device& device) { return device.platform().name() == "Portable Computing Language"; }

/// Null if the driver lacks it.
template <typename Function>
Function extension_function(const cl::Platform& platform, const char* name) {
  return reinterpret_cast<Function>(clGetExtensionFunctionAddressForPlatform(platform(), name));
}

}  // namespace clmux::server
