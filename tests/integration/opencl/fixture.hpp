#pragma once

#include <algorithm>
#include <map>
#include <numeric>
#include <string>
#include <vector>

#include <gtest/gtest.h>

#include "tests/support/daemon.hpp"
#include "tests/support/opencl/bindings.hpp"

namespace clmux::test {

using numbers = std::vector<cl_int>;
using triple = std::array<std::size_t, 3>;

inline constexpr const char* add_source =
    "kernel void add(global int* data, int amount) { data[get_global_id(0)] += amount; }";

/// The daemon that this process's own calls go to.
daemon& own_daemon();
/// Plays one of roles.cpp's parts, as another process.
int play_role(const std::vector<std::string>& words);

using role_table = std::map<std::string, void (*)(const std::string&)>;
/// Those of feature_roles.cpp.
role_table feature_roles();
/// For a role: on one line, at once.
void print(const numbers& values);

/// Null if the device's platform lacks it.
template <typename Pointer>
Pointer extension_of(const cl::Device& device, const char* name) {
  return reinterpret_cast<Pointer>(
      clGetExtensionFunctionAddressForPlatform(device.getInfo<CL_DEVICE_PLATFORM>(), name));
}

/// CL_SUCCESS, or the error that it throws.
template <typename Action>
cl_int error_of(Action action) {
  try {
    action();
    return CL_SUCCESS;
  } catch (const cl::Error& error) {
    return error.err();
  }
}

/// A context with one in-order queue.
struct workbench {
  cl::Device device = opencl_devices().at(0);
  cl::Context context{device};
  cl::CommandQueue queue{context, device};

  [[nodiscard]] cl::Kernel build(const std::string& source, const char* name) const {
    return {cl::Program{context, source, true}, name};
  }
  /// Memory that the host and kernels use with no mapping. The context frees it.
  [[nodiscard]] void* allocate_shared(std::size_t size) const {
    const auto allocate_usm = extension_of<clHostMemAllocINTEL_fn>(device, "clHostMemAllocINTEL");
    void* made = (device.getInfo<CL_DEVICE_SVM_CAPABILITIES>() & CL_DEVICE_SVM_FINE_GRAIN_BUFFER) != 0
                     ? clSVMAlloc(context(), CL_MEM_SVM_FINE_GRAIN_BUFFER, size, 0)
                     : allocate_usm(context(), nullptr, size, 0, nullptr);
    if (made == nullptr) throw std::runtime_error{"a shared allocation gave null"};
    return made;
  }
  [[nodiscard]] cl::Buffer holding(numbers values, cl_mem_flags flags = 0) const {
    return {context, flags | CL_MEM_COPY_HOST_PTR, values.size() * sizeof(cl_int), values.data()};
  }
  [[nodiscard]] numbers contents(const cl::Buffer& buffer) const {
    numbers values(buffer.getInfo<CL_MEM_SIZE>() / sizeof(cl_int));
    queue.enqueueReadBuffer(buffer, CL_TRUE, 0, values.size() * sizeof(cl_int), values.data());
    return values;
  }
  /// Launches a kernel like `add_source`'s over the whole buffer.
  static cl::Event launch(const cl::CommandQueue& on, cl::Kernel code, const cl::Buffer& data, cl_int amount,
                          const std::vector<cl::Event>& awaited = {}) {
    code.setArg(0, data);
    code.setArg(1, amount);
    cl::Event done;
    on.enqueueNDRangeKernel(code, cl::NullRange, data.getInfo<CL_MEM_SIZE>() / sizeof(cl_int), cl::NullRange, &awaited,
                            &done);
    return done;
  }
  /// What a program's `add` makes of {1, 2} with 10.
  [[nodiscard]] numbers result_of(const cl::Program& program) const {
    const cl::Buffer data = holding({1, 2});
    launch(queue, {program, "add"}, data, 10);
    return contents(data);
  }
};

struct opencl_fixture : testing::Test, workbench {
  cl::Kernel add = build(add_source, "add");

  static cl_int status_of(const cl::Event& event) { return event.getInfo<CL_EVENT_COMMAND_EXECUTION_STATUS>(); }
};

}  // namespace clmux::test
