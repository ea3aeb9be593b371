// The workload through clmux, on the default device, written as any program would be.

#include <clmux/clmux.hpp>

#include "tests/bench/tenant.hpp"

namespace clmux::bench {
namespace {

class clmux_backend final : public backend {
 public:
  [[nodiscard]] std::string device_name() const override { return m_queue.get_device().get_info<info::device::name>(); }

  void set_steps(std::uint32_t steps) override { m_steps = steps; }

  void launch_and_wait(std::uint64_t count) override {
    for (; count != 0; --count) launch(m_queue);
    m_queue.wait_and_throw();
  }

  std::uint64_t profile() override {
    queue profiling{m_queue.get_context(), m_queue.get_device(), property::queue::enable_profiling{}};
    const event done = launch(profiling);
    return done.get_profiling_info<info::event_profiling::command_end>() -
           done.get_profiling_info<info::event_profiling::command_start>();
  }

  std::vector<std::uint32_t> read() override {
    const host_accessor states{m_states, read_only};
    return {states.begin(), states.end()};
  }

 private:
  event launch(queue& target) {
    return target.submit([&](handler& group) {
      group.set_args(accessor{m_states, group, read_write}, m_steps);
      group.parallel_for(range{items}, m_kernel);
    });
  }

  queue m_queue{property::queue::in_order{}};
  kernel m_kernel = build_source(m_queue.get_context(), kernel_source).get_kernel(kernel_name);
  std::vector<std::uint32_t> m_first_states = states_after(0);
  buffer<std::uint32_t> m_states{m_first_states.cbegin(), m_first_states.cend()};
  std::uint32_t m_steps = 0;
};

}  // namespace
}  // namespace clmux::bench

int main() try {
  clmux::bench::clmux_backend device;
  clmux::bench::tenant{device}.serve();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
