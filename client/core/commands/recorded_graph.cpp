#include "client/core/commands/recorded_graph.hpp"

#include "client/core/commands/binding.hpp"
#include "client/core/graph/waiting.hpp"

namespace clmux::detail {

using common::pass_on;
using common::result;

recorded_graph::~recorded_graph() { release(); }

void recorded_graph::release() {
  if (!m_kept_by) return;
  v1::Entry entry;
  entry.set_release_graph(common::raw(m_id));
  std::exchange(m_kept_by, nullptr)->send(entry);
}

result<common::graph_id> recorded_graph::id_on(const std::shared_ptr<link>& through) {
  const std::lock_guard lock{m_mutex};
  if (m_kept_by == through) return m_id;
  // Another thread may have moved on to a newer link already.
  if (through->has_ended) return tl::unexpected{*through->ended_by};
  release();

  v1::RecordGraphRequest request;
  std::string packed;
  for (const portable_command& each : m_commands) {
    std::vector<common::buffer_id> ids;
    for (const std::shared_ptr<storage>& data : each.buffers) {
      const auto id = bind_buffer(through, *data);
      if (!id) return pass_on(id);
      ids.push_back(*id);
    }
    wire::command work = each.node.work;
    wire::renumber_buffers(work, [&](common::buffer_id position) { return ids[common::raw(position) - 1]; });
    if (each.code) {
      const auto code = each.code->id_on(through);
      if (!code) return pass_on(code);
      std::get<wire::launch>(work).program = *code;
    }
    request.add_packed_commands(std::string{wire::pack(0, each.node, work, packed)});
  }
  auto recorded = through->remote->record_graph(request);
  if (!recorded && recorded.error().code == common::error_code::limit_exceeded) {
    // The worker may not yet have read the releases that would make room for the graph.
    catch_up(runtime::get(), through);
    recorded = through->remote->record_graph(std::move(request));
  }
  return recorded.map([&](common::graph_id id) {
    m_kept_by = through;
    return m_id = id;
  });
}

}  // namespace clmux::detail
