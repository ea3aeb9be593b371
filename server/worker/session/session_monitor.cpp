#include "server/worker/session/session_monitor.hpp"

namespace clmux::server {

void session_monitor::record(const job& ended, const common::completion_record& end) {
  if (is_traced()) m_tracer.record(ended, end);
  if (end.outcome != v1::OUTCOME_SUCCEEDED) return;
  if (std::holds_alternative<launch_command>(ended.work)) {
    m_totals.set_launches(m_totals.launches() + 1);
    m_totals.set_waiting_ns(m_totals.waiting_ns() + ended.waiting_ns(end));
  } else if (const auto* replay = std::get_if<replay_command>(&ended.work)) {
    m_totals.set_launches(m_totals.launches() + replay->graph->launches);
  } else if (const auto* transfer = std::get_if<transfer_command>(&ended.work)) {
    if (transfer->way == wire::direction::upload) {
      m_totals.set_uploaded_bytes(m_totals.uploaded_bytes() + transfer->size);
    } else {
      m_totals.set_downloaded_bytes(m_totals.downloaded_bytes() + transfer->size);
    }
  }
}

void session_monitor::record(const v1::Span& claimed) {
  if (is_traced()) m_tracer.record(claimed);
}

}  // namespace clmux::server
