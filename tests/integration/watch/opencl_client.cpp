// An OpenCL program to be watched. Its arguments are steps.

#include <iostream>
#include <map>

#include "tests/integration/watch/script.hpp"
#include "tests/support/opencl/bindings.hpp"

namespace clmux::test {
namespace {

struct workbench {
  cl::Device device = opencl_devices().at(0);
  cl::Context context{device};
  cl::CommandQueue queue{context, device};
  cl::Buffer data{context, CL_MEM_READ_WRITE, script::transfer_bytes};

  void run_kernel(const std::string& name, int term) const {
    const std::string source = "kernel void " + name + "(global int* data) { *data += " + std::to_string(term) + "; }";
    cl::Kernel kernel{cl::Program{context, source, true}, name.c_str()};
    kernel.setArg(0, data);
    queue.enqueueNDRangeKernel(kernel, cl::NullRange, cl::NDRange{1});
    queue.finish();
  }
};

void transfer(const workbench& bench) {
  std::vector<char> host(script::transfer_bytes);
  const cl::Buffer other{bench.context, CL_MEM_READ_WRITE, host.size()};
  for (int round = 0; round < script::transfers; ++round) {
    bench.queue.enqueueWriteBuffer(bench.data, CL_TRUE, 0, host.size(), host.data());
    bench.run_kernel("bump", 1);
    bench.queue.enqueueReadBuffer(bench.data, CL_TRUE, 0, host.size(), host.data());
  }
  if (host[0] != script::transfers) throw std::runtime_error{"a wrong result"};
  bench.queue.enqueueFillBuffer(other, cl_uint{}, 0, 4096);
  bench.queue.enqueueCopyBuffer(bench.data, other, 0, 0, 2048);
  bench.queue.enqueueReadBuffer(other, CL_FALSE, 0, 4, host.data());
  void* mapped = bench.queue.enqueueMapBuffer(other, CL_TRUE, CL_MAP_WRITE, 0, host.size());
  bench.queue.enqueueWriteBuffer(bench.data, CL_TRUE, 0, host.size(), mapped);
  bench.queue.enqueueUnmapMemObject(other, mapped);
  bench.queue.finish();
}

void build_several(const workbench& bench) {
  for (int term = 0; term < script::programs; ++term) bench.run_kernel("bump", term);
}

/// The compiler reads 2^40 terms.
void build_for_ever(const workbench& bench) {
  std::string source = "#define T0 0\n";
  for (int level = 1; level <= 40; ++level) {
    const std::string lower = "T" + std::to_string(level - 1);
    source.append("#define T").append(std::to_string(level)).append(" ").append(lower).append("+").append(lower) +=
        '\n';
  }
  const cl::Program program{bench.context, source + "#if T40\n#endif\n", true};
}

void name_platform(const workbench& bench) {
  std::cerr << cl::Platform{bench.device.getInfo<CL_DEVICE_PLATFORM>()}.getInfo<CL_PLATFORM_NAME>() + '\n';
  std::cout << "dropped" << std::endl;
}

}  // namespace
}  // namespace clmux::test

int main(int count, char** arguments) try {
  using namespace clmux::test;
  const std::map<std::string, void (*)(const workbench&)> steps{
      {"transfer", transfer},
      {"build_several", build_several},
      {"build_for_ever", build_for_ever},
      {"name_platform", name_platform},
      {"mangled", [](const workbench& bench) { bench.run_kernel("_ZTS6StreamIdE", 1); }}};
  const workbench bench;
  for (int at = 1; at < count; ++at) steps.at(arguments[at])(bench);
} catch (const std::exception& failure) {
  std::cerr << failure.what() << std::endl;
  return 1;
}
