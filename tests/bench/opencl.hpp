#pragma once

// Otherwise programs are built as OpenCL C 2.0, which not every driver has.
#define CL_HPP_CL_1_2_DEFAULT_BUILD
#define CL_HPP_ENABLE_EXCEPTIONS
#define CL_HPP_MINIMUM_OPENCL_VERSION 120
#define CL_HPP_TARGET_OPENCL_VERSION 120
#include <CL/opencl.hpp>

#include <stdexcept>

namespace clmux::bench {

/// The first device with `name` in its own. With no name, the first GPU, or else the first device.
inline cl::Device find_device(const std::string& name) {
  cl::Device found;
  std::vector<cl::Platform> platforms;
  cl::Platform::get(&platforms);
  for (const cl::Platform& platform : platforms) {
    std::vector<cl::Device> devices;
    platform.getDevices(CL_DEVICE_TYPE_ALL, &devices);
    for (const cl::Device& device : devices) {
      if (device.getInfo<CL_DEVICE_NAME>().find(name) == std::string::npos) continue;
      if (!name.empty() || (device.getInfo<CL_DEVICE_TYPE>() & CL_DEVICE_TYPE_GPU) != 0) return device;
      if (found() == nullptr) found = device;
    }
  }
  if (found() == nullptr) throw std::runtime_error{"OpenCL lists no device named " + name};
  return found;
}

}  // namespace clmux::bench
