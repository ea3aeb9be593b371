// The workload through clmux, on the default device, written as any program would be.

#include <iostream>
#include <optional>

#include "client/examples/edges/graph.hpp"
#include "tests/bench/tenant.hpp"

namespace clmux::bench {
namespace {

using word = std::uint32_t;

class clmux_backend final : public backend {
 public:
  [[nodiscard]] device_facts facts() const override {
    const device target = m_queue.get_device();
    return {target.get_info<info::device::name>(), target.is_cpu(), target.get_info<info::device::max_compute_units>()};
  }

  void reset(std::size_t items) override {
    const std::vector<word> states = first_states(items);
    m_states = buffer<word>{states.begin(), states.end()};
  }

  void set_steps(word steps) override { m_steps = steps; }

  void launch_and_wait(std::uint64_t count) override {
    for (; count != 0; --count) launch(m_queue, m_states, m_steps, m_states.size());
    m_queue.wait_and_throw();
  }

  std::uint64_t profile() override {
    queue profiling{m_queue.get_context(), m_queue.get_device(), property::queue::enable_profiling{}};
    const event done = launch(profiling, m_states, m_steps, m_states.size());
    return done.get_profiling_info<info::event_profiling::command_end>() -
           done.get_profiling_info<info::event_profiling::command_start>();
  }

  std::vector<word> read() override {
    const host_accessor states{m_states, read_only};
    return {states.begin(), states.end()};
  }

  void run_graph() override {
    if (!m_graph) m_graph = record();
    m_queue.ext_oneapi_graph(*m_graph);
    m_queue.wait_and_throw();
  }

  transfer_times round_trip(std::size_t items, word steps) override {
    if (m_large.size() != items) m_large = buffer<word>{items};
    {
      const host_accessor states{m_large, write_only, no_init};
      std::iota(states.get_pointer(), states.get_pointer() + items, 0);
    }
    transfer_times taken{.up_ns = -now_ns()};
    launch(m_queue, m_large, 0, 1).wait_and_throw();
    taken.up_ns += now_ns();
    launch(m_queue, m_large, steps, items).wait_and_throw();
    taken.down_ns = -now_ns();
    const host_accessor states{m_large, read_only};
    taken.down_ns += now_ns();
    leap{steps}.check(states.get_pointer(), items);
    return taken;
  }

  edges::edge_map find_edges(const edges::picture& input) override {
    if (!m_finder) m_finder.emplace(m_queue.get_device());
    return m_finder->find(input);
  }

  void share_table(std::size_t items) override {
    const context owner = m_queue.get_context();
    m_table = open_published<word>(owner, "table");
    if (!m_table) m_table = publish(owner, "table", first_states(items).data(), items);

    constexpr const char* source = R"(kernel void count_wrong(global const uint* table, global uint* wrong) {
      if (table[get_global_id(0)] != get_global_id(0)) atomic_inc(wrong);
    })";
    buffer<word> wrong{1};
    m_queue.fill(accessor{wrong, write_only}, 0);
    m_queue.submit([&](handler& group) {
      group.set_args(accessor{*m_table, group, read_only}, accessor{wrong, group, read_write});
      group.parallel_for(range{items}, build_source(owner, source).get_kernel("count_wrong"));
    });
    if (host_accessor{wrong, read_only}[0] != 0) throw std::runtime_error{"the table is wrong"};
  }

 private:
  event launch(queue& target, buffer<word>& states, word steps, std::size_t items) {
    return target.submit([&](handler& group) {
      group.set_args(accessor{states, group, read_write}, steps);
      group.parallel_for(range{items}, m_kernel);
    });
  }

  command_graph<graph_state::executable> record() {
    queue unordered{m_queue.get_context(), m_queue.get_device()};
    command_graph graph{unordered, {property::graph::assume_buffer_outlives_graph{}}};
    graph.begin_recording(unordered);
    const std::size_t part = m_states.size() / graph_branches;
    for (std::size_t round = 0; round < graph_rounds; ++round) {
      launch(unordered, m_states, 1, m_states.size());
      for (std::size_t branch = 0; branch < graph_branches; ++branch) {
        buffer<word> own{m_states, id{branch * part}, range{part}};
        launch(unordered, own, 1, part);
      }
    }
    graph.end_recording();
    return graph.finalize();
  }

  queue m_queue{property::queue::in_order{}};
  kernel m_kernel = build_source(m_queue.get_context(), kernel_source).get_kernel(kernel_name);
  buffer<word> m_states{0};
  buffer<word> m_large{0};
  word m_steps = 0;
  std::optional<command_graph<graph_state::executable>> m_graph;
  std::optional<edges::edge_finder> m_finder;
  std::optional<buffer<const word>> m_table;
};

}  // namespace
}  // namespace clmux::bench

int main() try {
  clmux::bench::clmux_backend device;
  serve(device);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
