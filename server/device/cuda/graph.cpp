#include "server/device/cuda/graph.hpp"

#include <algorithm>

namespace clmux::server::cuda {

std::shared_ptr<graph> graph::create(const context& device, const call_setup& setup, const recorded_graph& recorded) {
  std::shared_ptr<graph> made{new graph{device, setup}};
  const bool is_whole =
      device->graph_create(&made->m_graph, 0) == status::success &&
      std::ranges::all_of(recorded.steps, [&](const recorded_graph::step& step) { return made->add_node(step); }) &&
      device->graph_instantiate(&made->m_executable, made->m_graph, 0) == status::success;
  return is_whole ? made : nullptr;
}

graph::~graph() {
  if (m_executable != nullptr) (*m_device)->executable_destroy(m_executable);
  if (m_graph != nullptr) (*m_device)->graph_destroy(m_graph);
}

bool graph::add_node(const recorded_graph::step& step) {
  const context& device = *m_device;
  std::vector<node_handle> after;
  after.reserve(step.needs.size());
  for (const std::uint32_t earlier : step.needs) after.push_back(m_nodes[earlier]);
  // The driver takes each edge only once.
  std::ranges::sort(after);
  after.erase(std::ranges::unique(after).begin(), after.end());
  node_handle* node = &m_nodes.emplace_back();

  if (const auto* copy = std::get_if<copy_command>(&step.work)) {
    const box_copy box = box_of(*copy);
    return device->graph_add_copy(node, m_graph, after.data(), after.size(), &box, device.handle()) == status::success;
  }
  const auto* launch = std::get_if<launch_command>(&step.work);
  const auto* fill = std::get_if<fill_command>(&step.work);
  if (launch == nullptr && fill == nullptr)
    return device->graph_add_empty(node, m_graph, after.data(), after.size()) == status::success;
  return (launch != nullptr ? m_calls.begin(*launch) : m_calls.begin(*fill)) == 0 &&
         device->graph_add_kernel(node, m_graph, after.data(), after.size(), &m_calls.current()) == status::success &&
         m_calls.is_one_call();
}

status graph::set_launch(std::size_t step, const launch_command& launch) {
  if (m_calls.begin(launch) != 0) return status::invalid_value;
  return (*m_device)->executable_set_kernel(m_executable, m_nodes[step], &m_calls.current());
}

status graph::launch(const replay_command& replay, stream_handle stream) {
  const auto recorded = [&](std::size_t step) -> const launch_command& {
    return std::get<launch_command>(replay.graph->steps[step].work);
  };
  const std::lock_guard lock{m_mutex};
  for (; !m_updated.empty(); m_updated.pop_back()) {
    if (std::ranges::binary_search(replay.updates, m_updated.back(), {}, &replay_update::step)) continue;
    if (const status outcome = set_launch(m_updated.back(), recorded(m_updated.back())); outcome != status::success)
      return outcome;
  }
  // All are noted first, so that a failure halfway leaves none forgotten.
  for (const replay_update& each : replay.updates) {
    if (m_updated.empty() || m_updated.back() != each.step) m_updated.push_back(each.step);
  }
  std::span<const replay_update> rest{replay.updates};
  for (const std::size_t step : m_updated) {
    launch_command updated = recorded(step);
    apply_updates(step, updated, rest);
    if (const status outcome = set_launch(step, updated); outcome != status::success) return outcome;
  }
  return (*m_device)->executable_launch(m_executable, stream);
}

}  // namespace clmux::server::cuda
