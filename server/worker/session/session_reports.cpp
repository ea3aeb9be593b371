// What a session tells the supervisor of itself: its usage, its spans and what it waits for.

#include "common/os/packet_socket.hpp"
#include "server/worker/session/client_session.hpp"

namespace clmux::server {

void client_session::account_for(const job& ended, const common::completion_record& record) {
  m_has_news = true;
  if (m_tracing != internal::TRACING_OFF) m_tracer.record(ended, record);
  if (record.outcome != v1::OUTCOME_SUCCEEDED) return;
  if (std::holds_alternative<launch_command>(ended.work)) {
    m_totals.set_launches(m_totals.launches() + 1);
    m_totals.set_waiting_ns(m_totals.waiting_ns() + ended.waiting_ns(record));
  } else if (const auto* transfer = std::get_if<transfer_command>(&ended.work)) {
    if (transfer->way == transfer_command::direction::upload) {
      m_totals.set_uploaded_bytes(m_totals.uploaded_bytes() + transfer->size);
    } else {
      m_totals.set_downloaded_bytes(m_totals.downloaded_bytes() + transfer->size);
    }
  }
}

v1::SessionUsage client_session::usage() const {
  v1::SessionUsage usage = m_totals;
  usage.set_buffers(m_objects.buffers.size());
  usage.set_buffer_bytes(m_objects.buffer_bytes.value());
  usage.set_programs(m_objects.programs.size());
  usage.set_pending(m_entries.pending());
  if (m_running) usage.set_device_time_ns(m_engine->device_time_ns(m_identity.id));
  usage.set_holds_lease(m_engine->rules().holds_lease(m_identity.id));
  return usage;
}

void client_session::add_news(internal::Usage& news) {
  m_has_news = false;
  m_tracer.flush();
  (*news.mutable_sessions())[common::raw(m_identity.id)] = usage();
}

void client_session::apply_tracing() {
  if (m_running)
    m_engine->trace(m_identity.id, m_tracing != internal::TRACING_OFF, m_tracing == internal::TRACING_PROFILED);
}

/// A stopped client's socket must keep room for a handover.
void client_session::offer_notice(const v1::Notice& notice) const {
  if (!has_unread_notices()) static_cast<void>(common::send_packet(m_socket, notice, common::blocking::no));
}

void client_session::set_tracing(internal::Tracing tracing) {
  m_tracing = tracing;
  apply_tracing();
  v1::Notice notice;
  notice.set_traced(tracing != internal::TRACING_OFF);
  offer_notice(notice);
}

void client_session::read_last_spans() {
  constexpr int passes_over_a_full_ring = 512;
  if (m_tracing == internal::TRACING_OFF) return;
  for (int pass = 0; pass < passes_over_a_full_ring && read_ring().value_or(false); ++pass) continue;
}

void client_session::ask(std::uint64_t question) {
  m_question = question;
  report_pending(nullptr);
  v1::Notice notice;
  notice.set_question(question);
  offer_notice(notice);
}

void client_session::read_note(const v1::Entry& note) {
  if (note.has_host_span() && m_tracing != internal::TRACING_OFF) m_tracer.record(note.host_span());
  if (m_question == 0 || note.pending().question() != m_question) return;
  report_pending(&note.pending());
  m_question = 0;
}

void client_session::report_pending(const v1::PendingGraph* in_client) {
  if (!m_running || m_reports->is_backed_up()) return;
  internal::Report message;
  internal::PendingReport& pending_report = *message.mutable_pending();
  pending_report.mutable_question()->set_session(common::raw(m_identity.id));
  pending_report.mutable_question()->set_number(m_question);
  *pending_report.mutable_in_worker() = m_engine->describe_pending(m_identity.id, common::clock::now());
  if (in_client != nullptr) *pending_report.mutable_in_client() = *in_client;
  pending_report.set_building(m_builds.value() != 0);
  pending_report.set_awaits_lease(!m_lease_requests.empty());
  pending_report.set_lease_holder(common::raw(m_engine->rules().holder().value_or(common::session_id{})));
  m_reports->put(std::move(message));
}

}  // namespace clmux::server
