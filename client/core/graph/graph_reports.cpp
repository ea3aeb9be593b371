#include "client/core/graph/graph_reports.hpp"

#include <cstdlib>

#include "common/base/clock.hpp"
#include "common/protocol/constants.hpp"
#include "common/protocol/pending_graph.hpp"

namespace clmux::detail {
namespace {

using common::node_id;
using pending = v1::PendingCommand;

bool is_host_task(const node& subject) {
  return std::holds_alternative<host_work>(subject.work) || std::holds_alternative<copy_work>(subject.work);
}

v1::CommandKind kind_of(const node& subject) {
  if (is_host_task(subject)) return v1::COMMAND_KIND_HOST_TASK;
  if (const auto* hold = std::get_if<host_hold>(&subject.work))
    return hold->is_user_event ? v1::COMMAND_KIND_USER_EVENT : v1::COMMAND_KIND_HOST_ACCESSOR;
  const auto* work = std::get_if<device_work>(&subject.work);
  if (work == nullptr) return v1::COMMAND_KIND_JOIN;
  if (const auto* transfer = std::get_if<wire::transfer>(&work->command))
    return transfer->way == wire::direction::upload ? v1::COMMAND_KIND_UPLOAD : v1::COMMAND_KIND_DOWNLOAD;
  if (std::holds_alternative<wire::launch>(work->command)) return v1::COMMAND_KIND_KERNEL;
  if (std::holds_alternative<wire::copy>(work->command)) return v1::COMMAND_KIND_COPY;
  if (std::holds_alternative<wire::fill>(work->command)) return v1::COMMAND_KIND_FILL;
  return std::holds_alternative<wire::replay>(work->command) ? v1::COMMAND_KIND_REPLAY : v1::COMMAND_KIND_JOIN;
}

std::string name_of(const node& subject) {
  const auto* work = std::get_if<device_work>(&subject.work);
  std::string_view name = subject.name;
  if (name.empty() && work != nullptr && work->kernel != nullptr) name = work->kernel->name();
  // The host also runs the library's own copies.
  if (name.empty() && is_host_task(subject) && subject.kind != host_task_kind) name = subject.kind;
  return std::string{name.substr(0, common::max_symbol_size)};
}

pending::State state_of(const node& subject) {
  const link* through = link_for(subject);
  if (through != nullptr && through->is_paused) return pending::STATE_NEEDS_WORKER;
  if (!subject.has_started())
    return through != nullptr && subject.is_free() ? pending::STATE_NEEDS_WINDOW : pending::STATE_AFTER_OTHERS;
  if (through != nullptr) return pending::STATE_SENT;
  return subject.state->status == node_status::running ? pending::STATE_RUNNING : pending::STATE_NEEDS_THREAD;
}

v1::Span span_between(const node_state& first, const node_state& last) {
  const std::uint64_t end_ns = last.end_ns != 0 ? last.end_ns : common::now_ns();
  const std::uint64_t start_ns = first.start_ns != 0 ? std::min(first.start_ns, end_ns) : end_ns;
  v1::Span span;
  span.set_start_ns(start_ns);
  span.set_duration_ns(end_ns - start_ns);
  span.set_failed(last.failure != nullptr);
  return span;
}

void send_span(link& traced, v1::Span span, std::uint32_t& dropped) {
  const std::shared_ptr<connection>& worker = traced.remote->current();
  if (!worker || worker->entries().is_backed_up()) return static_cast<void>(++dropped);
  span.set_dropped_before(std::exchange(dropped, 0));
  v1::Entry entry;
  *entry.mutable_host_span() = std::move(span);
  traced.remote->send(entry);
}

void mark_as_part(node_request& part, const std::shared_ptr<const whole_command>& whole) {
  part.part_of = whole;
  if (auto* work = std::get_if<device_work>(&part.work)) work->profiled = true;
}

}  // namespace

void report_spans(link& traced, const node& done, std::uint32_t& dropped) {
  if (link_for(done) == nullptr) {
    v1::Span span = span_between(*done.state, *done.state);
    span.set_node(common::raw(done.state->id));
    span.set_kind(kind_of(done));
    span.set_name(name_of(done));
    span.set_part(done.part_of != nullptr);
    span.mutable_after()->Assign(done.traced_after.begin(), done.traced_after.end());
    send_span(traced, std::move(span), dropped);
  }
  if (!done.part_of || done.part_of->last != done.state) return;
  v1::Span span = span_between(*done.part_of->first, *done.state);
  span.set_kind(done.part_of->kind);
  span.set_bytes(done.part_of->bytes);
  span.set_whole(true);
  send_span(traced, std::move(span), dropped);
}

void report_start(link& made, std::uint64_t start_ns) {
  if (made.is_paused || made.has_ended || !made.remote->current()->is_traced()) return;
  v1::Span span = span_between({.start_ns = start_ns}, {});
  span.set_kind(v1::COMMAND_KIND_START);
  std::uint32_t dropped = 0;
  send_span(made, std::move(span), dropped);
}

bool is_being_profiled() {
  static const bool has_tag = std::getenv(common::tag_variable) != nullptr;
  return has_tag;
}

void mark_as_whole(node_request& first, node_request& last, v1::CommandKind kind, std::size_t bytes) {
  if (!is_being_profiled()) return;
  const auto whole = std::make_shared<const whole_command>(whole_command{kind, bytes, first.state, last.state});
  for (node_request* each : {&first, &last}) mark_as_part(*each, whole);
  // So that the downloads which it needs count in its time.
  if (link_for(first) == nullptr) first.stages_late = true;
}

void mark_as_whole(std::span<node_request> parts, v1::CommandKind kind, std::size_t bytes) {
  if (!is_being_profiled()) return;
  mark_as_whole(parts.front(), parts.back(), kind, bytes);
  for (node_request& each : parts) mark_as_part(each, parts.front().part_of);
}

v1::PendingGraph describe_pending(const task_graph& graph) {
  std::vector<node_id> nodes;
  nodes.reserve(graph.nodes().size());
  for (const auto& [id, unfinished] : graph.nodes()) nodes.push_back(id);
  return common::list_oldest(std::move(nodes), [&](node_id id, pending& described) {
    const node& subject = graph.nodes().at(id);
    described.set_kind(kind_of(subject));
    described.set_name(name_of(subject));
    described.set_state(state_of(subject));
    if (described.state() == pending::STATE_RUNNING) described.set_age_ns(common::now_ns() - subject.state->start_ns);
    subject.for_each_unfinished([&](const node::edge& edge) {
      if (described.after_size() < common::max_named_predecessors)
        described.add_after(common::raw(edge.from->state->id));
    });
  });
}

}  // namespace clmux::detail
