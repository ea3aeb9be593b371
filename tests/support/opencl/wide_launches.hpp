#pragma once

#include <array>

#include "tests/support/opencl/bindings.hpp"

namespace clmux::test {

/// A kernel of 16 arguments, which adds its first number to its first buffer.
inline constexpr const char* wide_source = R"(
  kernel void wide(global int* a, global int* b, global int* c, global int* d, global int* e, global int* f,
                   global int* g, global int* h, int i, int j, int k, int l, float4 m, float4 n, float4 o, float4 p) {
    *a += i;
  })";

/// Launches that kernel on an in-order queue, and sets every argument each time.
class wide_launches {
 public:
  wide_launches() {
    cl_int zero = 0;
    for (cl::Buffer& each : m_buffers) each = cl::Buffer{m_context, CL_MEM_COPY_HOST_PTR, sizeof zero, &zero};
  }

  void enqueue(int count) {
    for (cl_int number = 0; number < count; ++number) {
      cl_uint index = 0;
      for (const cl::Buffer& each : m_buffers) m_kernel.setArg(index++, each);
      while (index < 12) m_kernel.setArg(index++, number);
      while (index < 16) m_kernel.setArg(index++, cl_float4{});
      m_queue.enqueueNDRangeKernel(m_kernel, cl::NullRange, 1);
    }
  }
  void finish() const { m_queue.finish(); }

  /// Each call of `enqueue` has added the numbers below its count.
  [[nodiscard]] cl_int sum() const {
    cl_int value = 0;
    m_queue.enqueueReadBuffer(m_buffers[0], CL_TRUE, 0, sizeof value, &value);
    return value;
  }

 private:
  cl::Context m_context{opencl_devices().at(0)};
  cl::CommandQueue m_queue{m_context};
  cl::Kernel m_kernel{cl::Program{m_context, wide_source, true}, "wide"};
  std::array<cl::Buffer, 8> m_buffers;
};

}  // namespace clmux::test
