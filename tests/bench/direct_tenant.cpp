// The baseline: the workload through OpenCL itself, with a context of its own. Its argument is the device's name.

#define CL_HPP_ENABLE_EXCEPTIONS
#define CL_HPP_MINIMUM_OPENCL_VERSION 120
#define CL_HPP_TARGET_OPENCL_VERSION 120
#include <CL/opencl.hpp>

#include "tests/bench/tenant.hpp"

namespace clmux::bench {
namespace {

cl::Device find_device(const std::string& name) {
  std::vector<cl::Platform> platforms;
  cl::Platform::get(&platforms);
  for (const cl::Platform& platform : platforms) {
    std::vector<cl::Device> devices;
    platform.getDevices(CL_DEVICE_TYPE_ALL, &devices);
    for (const cl::Device& device : devices) {
      if (device.getInfo<CL_DEVICE_NAME>().find(name) != std::string::npos) return device;
    }
  }
  throw std::runtime_error{"OpenCL lists no device named " + name};
}

class direct_backend final : public backend {
 public:
  explicit direct_backend(const std::string& name)
      : m_device{find_device(name)},
        m_context{m_device},
        m_queue{m_context, m_device},
        m_kernel{cl::Program{m_context, kernel_source, true}, kernel_name},
        m_states{m_context, CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR, bytes, states_after(0).data()} {
    m_kernel.setArg(0, m_states);
  }

  [[nodiscard]] std::string device_name() const override { return m_device.getInfo<CL_DEVICE_NAME>(); }

  void set_steps(std::uint32_t steps) override { m_kernel.setArg(1, steps); }

  void launch_and_wait(std::uint64_t count) override {
    for (; count != 0; --count) m_queue.enqueueNDRangeKernel(m_kernel, cl::NullRange, items);
    m_queue.finish();
  }

  std::uint64_t profile() override {
    if (m_profiling() == nullptr) m_profiling = cl::CommandQueue{m_context, m_device, CL_QUEUE_PROFILING_ENABLE};
    cl::Event done;
    m_profiling.enqueueNDRangeKernel(m_kernel, cl::NullRange, items, cl::NullRange, nullptr, &done);
    done.wait();
    return done.getProfilingInfo<CL_PROFILING_COMMAND_END>() - done.getProfilingInfo<CL_PROFILING_COMMAND_START>();
  }

  std::vector<std::uint32_t> read() override {
    std::vector<std::uint32_t> states(items);
    m_queue.enqueueReadBuffer(m_states, CL_TRUE, 0, bytes, states.data());
    return states;
  }

 private:
  static constexpr std::size_t bytes = items * sizeof(std::uint32_t);

  cl::Device m_device;
  cl::Context m_context;
  cl::CommandQueue m_queue;
  cl::CommandQueue m_profiling;
  cl::Kernel m_kernel;
  cl::Buffer m_states;
};

}  // namespace
}  // namespace clmux::bench

int main(int argc, char** argv) try {
  clmux::bench::direct_backend device{argc > 1 ? argv[1] : ""};
  clmux::bench::tenant{device}.serve();
} catch (const cl::Error& error) {
  std::cerr << error.what() << " failed with " << error.err() << '\n';
  return 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
