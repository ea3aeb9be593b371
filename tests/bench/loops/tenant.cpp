// An ordinary OpenCL program that runs loops as clmux-loops tells it to. Its arguments are the MiB of the scratch
// buffer and the device's name. It answers each request with one line:
//   names                          the loops' names
//   run LOOP STEPS BATCH FROM TO   the rounds that it made between those times, and when they had ended
//   check LOOP                     "done", if its runs since the last check have left the right results

#include <algorithm>
#include <iostream>
#include <thread>

#include "tests/bench/loops/loops.hpp"
#include "tests/bench/workload.hpp"

namespace clmux::bench {
namespace {

template <typename T>
T next() {
  if (T value{}; std::cin >> value) return value;
  throw std::runtime_error{"a request is cut short: this program is for clmux-loops to run"};
}

class loop_tenant {
 public:
  loop_tenant(const cl::Device& device, std::size_t scratch_bytes)
      : m_workbench{device}, m_loops{all_loops(m_workbench, scratch_bytes)}, m_ceiling{ceiling_loop(m_workbench)} {}

  std::string obey(const std::string& verb) {
    if (verb == "names") return names();
    if (verb == "run") return run(named(next<std::string>()));
    if (verb == "check") return check(named(next<std::string>()));
    throw std::runtime_error{"unknown request: this program is for clmux-loops to run"};
  }

 private:
  [[nodiscard]] const loop& named(const std::string& name) const {
    if (name == m_ceiling.name) return m_ceiling;
    const auto found = std::ranges::find(m_loops, name, &loop::name);
    if (found == m_loops.end()) throw std::runtime_error{"there is no loop " + name};
    return *found;
  }

  [[nodiscard]] std::string names() const {
    std::string all;
    for (const loop& each : m_loops) all.append(each.name).append(" ");
    return all;
  }

  std::string run(const loop& chosen) {
    // A team's orders have steps and a batch, which a loop fixes itself.
    next<std::uint32_t>();
    next<std::uint64_t>();
    const auto start = next<std::int64_t>();
    const auto end = next<std::int64_t>();

    const cl_uint earlier = m_rounds;
    std::this_thread::sleep_for(std::chrono::nanoseconds{start - now_ns()});
    do {
      chosen.once(m_rounds++);
    } while (now_ns() < end);
    m_workbench.finish();
    return std::to_string(m_rounds - earlier) + ' ' + std::to_string(now_ns());
  }

  std::string check(const loop& chosen) {
    chosen.check(m_rounds);
    m_workbench.reset();
    m_rounds = 0;
    return "done";
  }

  workbench m_workbench;
  std::vector<loop> m_loops;
  loop m_ceiling;
  cl_uint m_rounds = 0;
};

}  // namespace
}  // namespace clmux::bench

int main(int argc, char** argv) try {
  if (argc != 3) throw std::runtime_error{"this program is for clmux-loops to run"};
  const cl::Device device = clmux::bench::find_device(argv[2]);
  clmux::bench::loop_tenant tenant{device, std::stoul(argv[1]) << 20};
  const bool is_cpu = (device.getInfo<CL_DEVICE_TYPE>() & CL_DEVICE_TYPE_CPU) != 0;
  std::cout << is_cpu << ' ' << device.getInfo<CL_DEVICE_NAME>() << std::endl;
  for (std::string verb; std::cin >> verb;) std::cout << tenant.obey(verb) << std::endl;
} catch (const cl::Error& error) {
  std::cerr << error.what() << " failed with " << error.err() << '\n';
  return 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
