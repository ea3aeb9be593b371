// An OpenCL program that knows nothing of clmux. It takes the given MiB of memory, and then checks the given number of
// kernels' results, printing a count after each hundred.

#include <iostream>
#include <thread>

#include "tests/support/opencl/bindings.hpp"

int main(int count, char** arguments) try {
  if (count != 3) throw std::invalid_argument{"usage: pod_program MIB ROUNDS"};
  const cl::Device device = clmux::test::opencl_devices().at(0);
  const cl::Context context{device};
  const cl::CommandQueue queue{context, device};
  const cl::Buffer ballast{context, CL_MEM_READ_WRITE, (std::stoul(arguments[1]) << 20) + sizeof(cl_uint)};
  queue.enqueueFillBuffer(ballast, cl_uint{}, 0, sizeof(cl_uint));

  const cl::Program program{context, "kernel void advance(global uint* value) { *value = *value * 3 + 1; }", true};
  cl::Kernel advance{program, "advance"};
  advance.setArg(0, ballast);
  cl_uint expected = 0;
  for (unsigned long round = 1; round <= std::stoul(arguments[2]); ++round) {
    queue.enqueueNDRangeKernel(advance, cl::NullRange, cl::NDRange{1});
    cl_uint found = 0;
    queue.enqueueReadBuffer(ballast, CL_TRUE, 0, sizeof found, &found);
    expected = expected * 3 + 1;
    if (found != expected) throw std::runtime_error{"a wrong result"};
    if (round % 100 == 0) std::cout << round << " right" << std::endl;
    // The cluster needs the cores too.
    std::this_thread::sleep_for(std::chrono::milliseconds{5});
  }
} catch (const cl::Error& failure) {
  std::cout << failure.what() << " failed with " << failure.err() << std::endl;
  return 1;
} catch (const std::exception& failure) {
  std::cout << failure.what() << std::endl;
  return 1;
}
