#include <algorithm>
#include <chrono>
#include <iostream>

#include "tests/stress/client.hpp"
#include "tests/support/opencl/bindings.hpp"

namespace clmux::test::stress {
namespace {

using std::to_string;
using std::chrono::steady_clock;

constexpr const char* spin_source = R"(
kernel void spin(global uint* out, uint rounds) {
  uint value = get_global_id(0);
  for (uint i = 0; i < rounds; ++i) value = value * value + 12345;
  if (get_global_id(0) == 0 || value == rounds) out[get_global_id(0) != 0] = value;
}
)";

class launcher {
 public:
  explicit launcher(const cl::Device& device) : m_context{device}, m_queue{m_context, device} {
    // Enough to occupy every compute unit 500 times over.
    const bool is_cpu = device.getInfo<CL_DEVICE_TYPE>() == CL_DEVICE_TYPE_CPU;
    m_full_size = std::size_t{500} * device.getInfo<CL_DEVICE_MAX_COMPUTE_UNITS>() * (is_cpu ? m_group : 2048);
    m_spin.setArg(0, m_out);
  }

  /// With no rounds, it is a tiny one. Returns its microseconds.
  double launch_and_wait(cl_uint rounds) {
    const auto start = steady_clock::now();
    m_spin.setArg(1, rounds);
    m_queue.enqueueNDRangeKernel(m_spin, cl::NullRange, rounds == 0 ? m_group : m_full_size, m_group);
    m_queue.finish();
    return std::chrono::duration<double, std::micro>{steady_clock::now() - start}.count();
  }

  cl_uint calibrate(double microseconds) {
    for (cl_uint rounds = 16;; rounds *= 2) {
      const double taken = std::min(launch_and_wait(rounds), launch_and_wait(rounds));
      if (taken >= microseconds / 2) return static_cast<cl_uint>(1 + rounds * microseconds / taken);
    }
  }

  std::string run(cl_uint rounds, std::chrono::milliseconds length) {
    std::vector<double> times;
    const auto start = steady_clock::now();
    do times.push_back(launch_and_wait(rounds));
    while (steady_clock::now() - start < length);
    const std::chrono::duration<double> taken = steady_clock::now() - start;

    cl_uint expected = 0;
    for (cl_uint round = 0; round < rounds; ++round) expected = expected * expected + 12345;
    cl_uint found = 1;
    m_queue.enqueueReadBuffer(m_out, CL_TRUE, 0, sizeof found, &found);
    if (found != expected) give_up("a wrong result");
    std::ranges::sort(times);
    return to_string(static_cast<double>(times.size()) / taken.count()) + ' ' + to_string(times[times.size() / 2]) +
           ' ' + to_string(times[times.size() * 99 / 100]);
  }

 private:
  std::size_t m_group = 256;
  std::size_t m_full_size = 0;
  cl::Context m_context;
  cl::CommandQueue m_queue;
  cl::Kernel m_spin{cl::Program{m_context, spin_source, true}, "spin"};
  cl::Buffer m_out{m_context, CL_MEM_READ_WRITE, 2 * sizeof(cl_uint)};
};

}  // namespace

void run_launcher(std::size_t device) {
  launcher self{opencl_devices().at(device)};
  self.launch_and_wait(0);
  say("ready");
  cl_uint number = 0;
  for (std::string order; std::cin >> order >> number;) {
    if (order == "calibrate") say(to_string(self.calibrate(number)));
    if (int length = 0; order == "run" && std::cin >> length) say(self.run(number, std::chrono::milliseconds{length}));
  }
}

}  // namespace clmux::test::stress
