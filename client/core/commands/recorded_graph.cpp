#include "client/core/commands/recorded_graph.hpp"

#include "client/core/graph/runtime.hpp"

namespace clmux::detail {

using common::pass_on;
using common::result;

recorded_graph::~recorded_graph() { release(); }

void recorded_graph::release() {
  if (!m_kept_by) return;
  v1::Entry entry;
  entry.set_release_graph(common::raw(m_id));
  runtime::get().send(std::exchange(m_kept_by, nullptr), entry);
}

result<common::graph_id> recorded_graph::id_on(const std::shared_ptr<link>& through) {
  const std::lock_guard lock{m_mutex};
  if (m_kept_by == through) return m_id;
  // Another thread may have moved on to a newer link already.
  if (through->has_ended) return tl::unexpected{*through->ended_by};
  release();

  v1::RecordGraphRequest request;
  for (const portable_command& each : m_commands) {
    std::vector<common::buffer_id> ids;
    for (const std::shared_ptr<storage>& data : each.buffers) {
      const auto id = data->bind(through, {});
      if (!id) return pass_on(id);
      ids.push_back(*id);
    }
    v1::Node& command = *request.add_commands() = each.command;
    renumber_buffers(command, [&](std::uint64_t position) { return common::raw(ids[position - 1]); });
    if (!each.code) continue;
    const auto code = each.code->id_on(through);
    if (!code) return pass_on(code);
    command.mutable_launch()->set_program(common::raw(*code));
  }
  auto recorded = through->remote->record_graph(request);
  if (!recorded && recorded.error().code == common::error_code::limit_exceeded) {
    // The call may have overtaken the releases that make room for it.
    runtime::get().catch_up(through);
    recorded = through->remote->record_graph(std::move(request));
  }
  return recorded.map([&](common::graph_id id) {
    m_kept_by = through;
    return m_id = id;
  });
}

}  // namespace clmux::detail
