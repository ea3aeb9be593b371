// How a command group becomes a node of a recorded graph.

#include "client/api/graph_impl.hpp"
#include "client/api/kernel_impl.hpp"
#include "client/core/commands/binding.hpp"

namespace clmux::detail {
namespace {

void check_recordable(const buffer_data& buffer, const property_list& graph_properties) {
  if (!graph_properties.has_property<property::graph::assume_buffer_outlives_graph>()) {
    raise(errc::invalid,
          "a graph's command uses a buffer: make the graph with property::graph::assume_buffer_outlives_graph");
  }
  if (buffer.will_write_back)
    raise(errc::invalid,
          "a graph cannot use a buffer that writes back: call its set_write_back(false), and read it with a host "
          "accessor");
}

/// Each buffer that the command names is one of its uses, and is bound already.
portable_command make_portable(device_work work, const std::vector<use>& uses) {
  portable_command made;
  made.node.work = std::move(work.command);
  std::map<common::buffer_id, common::buffer_id> positions;
  for (const use& used : uses) {
    if (!needs_contents(used.kind) && !changes_contents(used.kind)) continue;
    const common::buffer_id id = value_or_throw(bind_buffer(work.through, *used.data));
    if (positions.emplace(id, common::buffer_id{made.buffers.size() + 1}).second) made.buffers.push_back(used.data);
  }
  wire::renumber_buffers(made.node.work, [&](common::buffer_id number) {
    const auto found = positions.find(number);
    if (found == positions.end())
      raise(errc::device_lost,
            "the device's worker was lost while a command was being recorded: record the command again");
    return found->second;
  });
  return made;
}

}  // namespace

captured_group command_group::capture(const property_list& graph_properties) {
  if (std::holds_alternative<host_work>(m_action))
    raise(errc::feature_not_supported, "a graph cannot hold a host task: submit it between the replays of two graphs");
  if (std::holds_alternative<std::shared_ptr<executable_impl>>(m_action))
    raise(errc::feature_not_supported,
          "a graph cannot contain another graph: add that graph's commands to this one, or replay the two in turn");
  if (m_follows_running_command)
    raise(errc::invalid,
          "a graph's command depends on an event from outside the graph: make the replay depend on it instead");

  captured_group captured{.after = std::move(m_recorded_events)};
  for (const auto& accessor : m_accessors) {
    check_recordable(*accessor->data, graph_properties);
    captured.buffers.push_back(accessor->data);
  }
  m_is_recorded = true;
  finish_action(nullptr, false);

  graph_command made{.stages_late = m_request.stages_late, .uses = {m_request.uses.begin(), m_request.uses.end()}};
  if (auto* work = std::get_if<device_work>(&m_request.work)) made.work = make_portable(std::move(*work), made.uses);
  if (auto* work = std::get_if<host_work>(&m_request.work)) made.on_host = std::move(work->task);
  if (std::holds_alternative<wire::launch>(made.work.node.work))
    made.work.code = impl_of(std::get<kernel>(m_action))->bundle->code;
  made.work.node.name = m_request.name;
  for (std::size_t index = 0; index < m_arguments.size() && made.work.code; ++index) {
    if (m_arguments[index].dynamic) made.parameters.emplace(index, m_arguments[index].dynamic);
  }
  captured.command = std::make_shared<const graph_command>(std::move(made));
  return captured;
}

}  // namespace clmux::detail
