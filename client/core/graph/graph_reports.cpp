// What the graph tells a worker that asks, for traces and for `clmuxctl why`.

#include "client/core/graph/task_graph.hpp"
#include "common/base/clock.hpp"
#include "common/protocol/constants.hpp"
#include "common/protocol/pending_graph.hpp"

namespace clmux::detail {
namespace {

using common::node_id;
using pending = v1::PendingCommand;

bool is_host_task(const node& subject) {
  return std::holds_alternative<host_work>(subject.work) || std::holds_alternative<brief_work>(subject.work);
}

v1::CommandKind kind_of(const node& subject) {
  if (is_host_task(subject)) return v1::COMMAND_KIND_HOST_TASK;
  if (const auto* hold = std::get_if<host_hold>(&subject.work))
    return hold->is_user_event ? v1::COMMAND_KIND_USER_EVENT : v1::COMMAND_KIND_HOST_ACCESSOR;
  const auto* work = std::get_if<device_work>(&subject.work);
  switch (work != nullptr ? work->command.command_case() : v1::Node::COMMAND_NOT_SET) {
    case v1::Node::kLaunch: return v1::COMMAND_KIND_KERNEL;
    case v1::Node::kCopy: return v1::COMMAND_KIND_COPY;
    case v1::Node::kFill: return v1::COMMAND_KIND_FILL;
    case v1::Node::kUpload: return v1::COMMAND_KIND_UPLOAD;
    case v1::Node::kDownload: return v1::COMMAND_KIND_DOWNLOAD;
    case v1::Node::kReplay: return v1::COMMAND_KIND_REPLAY;
    default: return v1::COMMAND_KIND_JOIN;
  }
}

std::string name_of(const node& subject) {
  const auto* work = std::get_if<device_work>(&subject.work);
  std::string_view name = subject.name;
  if (name.empty() && work != nullptr && work->code)
    name = work->code->kernels()[work->command.launch().kernel()].name();
  // The host also runs the library's own copies.
  if (name.empty() && is_host_task(subject) && subject.kind != host_task_kind) name = subject.kind;
  return std::string{name.substr(0, common::max_name_size)};
}

}  // namespace

void task_graph::report_host_span(const node& done) {
  const std::shared_ptr<connection>& worker = traced_link->remote->current();
  if (!worker || worker->entries().is_backed_up()) return static_cast<void>(++m_dropped_spans);
  const node_state& state = *done.state;
  const std::uint64_t end_ns = state.end_ns != 0 ? state.end_ns : common::now_ns();
  const std::uint64_t start_ns = state.start_ns != 0 ? std::min(state.start_ns, end_ns) : end_ns;
  v1::Entry entry;
  v1::Span& span = *entry.mutable_host_span();
  span.set_node(common::raw(state.id));
  span.set_kind(kind_of(done));
  span.set_name(name_of(done));
  span.set_start_ns(start_ns);
  span.set_duration_ns(end_ns - start_ns);
  span.set_failed(state.failure != nullptr);
  span.mutable_after()->Assign(done.traced_after.begin(), done.traced_after.end());
  span.set_dropped_before(std::exchange(m_dropped_spans, 0));
  traced_link->remote->send(entry);
}

pending::State task_graph::state_of(const node& subject) const {
  const node_id id = subject.state->id;
  const link* through = link_for(subject);
  if (through != nullptr && through->is_paused) return pending::STATE_NEEDS_WORKER;
  if (!m_order.has_started(id))
    return through != nullptr && m_order.is_free(id) ? pending::STATE_NEEDS_WINDOW : pending::STATE_AFTER_OTHERS;
  if (through != nullptr) return pending::STATE_SENT;
  return subject.state->status == node_status::running ? pending::STATE_RUNNING : pending::STATE_NEEDS_THREAD;
}

v1::PendingGraph task_graph::describe_pending() const {
  std::vector<node_id> nodes;
  nodes.reserve(m_nodes.size());
  for (const auto& [id, unfinished] : m_nodes) nodes.push_back(id);
  return common::list_oldest(std::move(nodes), [&](node_id id, pending& described) {
    const node& subject = *m_nodes.at(id);
    described.set_kind(kind_of(subject));
    described.set_name(name_of(subject));
    described.set_state(state_of(subject));
    if (described.state() == pending::STATE_RUNNING) described.set_age_ns(common::now_ns() - subject.state->start_ns);
    m_order.for_each_unfinished(id, [&](const common::edge& edge) {
      if (described.after_size() < common::max_named_predecessors) described.add_after(common::raw(edge.from));
    });
  });
}

}  // namespace clmux::detail
