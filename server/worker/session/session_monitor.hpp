#pragma once

#include "clmux/v1/status.pb.h"
#include "server/worker/session/tracer.hpp"

namespace clmux::server {

/// Counts the work that a session has done, and traces it when asked to. For the dispatch thread only.
class session_monitor {
 public:
  session_monitor(common::session_id session, internal::Tracing tracing, report_queue& reports)
      : m_tracing{tracing}, m_tracer{session, reports} {}

  [[nodiscard]] internal::Tracing tracing() const { return m_tracing; }
  [[nodiscard]] bool is_traced() const { return m_tracing != internal::TRACING_OFF; }
  void set_tracing(internal::Tracing tracing) { m_tracing = tracing; }

  void record(const job& ended, const common::completion_record& end);
  /// For a node that the worker never saw.
  void record(const v1::Span& claimed);
  void set_device_time(std::uint64_t nanoseconds) { m_totals.set_device_time_ns(nanoseconds); }

  /// The counts of its work so far.
  [[nodiscard]] const v1::SessionUsage& totals() const { return m_totals; }
  void report_spans(const v1::SpanList& builds) {
    m_tracer.record(builds);
    m_tracer.flush();
  }

 private:
  internal::Tracing m_tracing;
  tracer m_tracer;
  v1::SessionUsage m_totals;
};

}  // namespace clmux::server
