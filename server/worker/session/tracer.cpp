#include "server/worker/session/tracer.hpp"

#include "common/protocol/constants.hpp"
#include "common/protocol/pending_graph.hpp"

namespace clmux::server {
namespace {

/// A report must fit in one packet.
constexpr std::size_t list_bytes = std::size_t{64} << 10;
constexpr std::size_t bytes_of_numbers = 80;
constexpr std::size_t bytes_of_edge = 10;

void describe(const launch_command& launch, v1::Span& span) {
  const v1::KernelSignature& kernel = launch.signature();
  span.set_kernel(kernel.name().substr(0, common::max_symbol_size));
  for (std::size_t at = 0; at < launch.arguments.size(); ++at) {
    const auto* pointer = std::get_if<buffer_argument>(&launch.arguments[at]);
    if (pointer == nullptr || !pointer->buffer) continue;
    span.set_bytes(span.bytes() + std::exchange(pointer->buffer->fresh_bytes, 0));
    const v1::Parameter& parameter = kernel.parameters(static_cast<int>(at));
    if (parameter.writable() || parameter.kind() == v1::Parameter::KIND_UNKNOWN)
      pointer->buffer->last_writer = span.kernel();
  }
}

void describe(const transfer_command& transfer, v1::Span& span) {
  span.set_bytes(transfer.size);
  if (transfer.way == wire::direction::upload) {
    transfer.buffer->fresh_bytes += transfer.size;
  } else {
    span.set_kernel(transfer.buffer->last_writer);
  }
}

void describe(const fill_command& fill, v1::Span& span) {
  span.set_bytes(fill.size);
  if (fill.buffer->clearing == common::node_id{span.node()}) span.set_name("clearing new memory");
}

void describe(const copy_command& copy, v1::Span& span) { span.set_bytes(copy.size * copy.rows * copy.slices); }
void describe(const replay_command& /*replay*/, v1::Span& /*span*/) {}
void describe(std::monostate /*nothing*/, v1::Span& /*span*/) {}

bool is_for_client_to_report(const v1::Span& span) {
  switch (span.kind()) {
    case v1::COMMAND_KIND_HOST_TASK:
    case v1::COMMAND_KIND_HOST_ACCESSOR:
    case v1::COMMAND_KIND_USER_EVENT:
    case v1::COMMAND_KIND_START: return !span.whole();
    case v1::COMMAND_KIND_READ:
    case v1::COMMAND_KIND_WRITE:
    case v1::COMMAND_KIND_COPY:
    case v1::COMMAND_KIND_FILL:
    case v1::COMMAND_KIND_MAP:
    case v1::COMMAND_KIND_UNMAP: return span.whole();
    default: return false;
  }
}

}  // namespace

void tracer::record(const job& ended, const common::completion_record& end) {
  v1::Span& span = *m_list.add_spans();
  span.set_node(end.node);
  span.set_kind(ended.kind());
  if (!ended.name.empty()) span.set_name(ended.name);
  if (ended.lane_index) span.set_lane(*ended.lane_index);
  span.set_start_ns(end.start_ns);
  span.set_duration_ns(end.end_ns - end.start_ns);
  span.set_waiting_ns(ended.waiting_ns(end));
  span.set_estimated(end.estimated != 0);
  span.set_failed(end.outcome != v1::OUTCOME_SUCCEEDED);
  std::visit([&](const auto& work) { describe(work, span); }, ended.work);
  complete(span, ended.traced_after);
}

void tracer::record(const v1::Span& claimed) {
  v1::Span& span = *m_list.add_spans();
  span.set_node(claimed.node());
  if (is_for_client_to_report(claimed)) span.set_kind(claimed.kind());
  span.set_whole(claimed.whole());
  span.set_part(claimed.part());
  if (claimed.whole()) span.set_bytes(claimed.bytes());
  span.set_name(claimed.name().substr(0, common::max_name_size));
  span.set_start_ns(claimed.start_ns());
  span.set_duration_ns(claimed.duration_ns());
  span.set_failed(claimed.failed());
  m_list.set_dropped(m_list.dropped() + claimed.dropped_before());
  complete(span, claimed.after());
}

void tracer::record(const v1::SpanList& made) {
  m_list.set_dropped(m_list.dropped() + made.dropped());
  for (const v1::Span& each : made.spans()) complete(*m_list.add_spans() = each, std::array<std::uint64_t, 0>{});
}

template <typename Nodes>
void tracer::complete(v1::Span& span, const Nodes& after) {
  for (const std::uint64_t node : after) {
    if (span.after_size() < common::max_named_predecessors) span.add_after(node);
  }
  m_bytes += bytes_of_numbers + span.name().size() + span.kernel().size() +
             bytes_of_edge * static_cast<std::size_t>(span.after_size());
  if (m_bytes < list_bytes) return;
  if (!m_reports->is_backed_up()) return flush();
  m_list.set_dropped(m_list.dropped() + static_cast<std::uint64_t>(m_list.spans_size()));
  m_list.clear_spans();
  m_bytes = 0;
}

void tracer::flush() {
  if (m_list.spans().empty() && m_list.dropped() == 0) return;
  internal::Report message;
  message.mutable_spans()->set_session(common::raw(m_session));
  message.mutable_spans()->mutable_list()->Swap(&m_list);
  m_bytes = 0;
  m_reports->put(std::move(message));
}

}  // namespace clmux::server
