#pragma once

#include "server/worker/report_queue.hpp"
#include "server/worker/scheduler/job.hpp"

namespace clmux::server {

/// Turns one session's ended nodes into spans, and reports them many at a time. For the dispatch thread only.
class tracer {
 public:
  tracer(common::session_id session, report_queue& reports) : m_session{session}, m_reports{&reports} {}

  void record(const job& ended, const common::completion_record& end);
  /// For a span that the client has sent, which may hold anything.
  void record(const v1::Span& claimed);
  /// For spans that another of the worker's threads has made.
  void record(const v1::SpanList& made);
  /// Reports what it holds, with the count of what it had to drop.
  void flush();

 private:
  template <typename Nodes>
  void complete(v1::Span& span, const Nodes& after);

  common::session_id m_session;
  report_queue* m_reports;
  v1::SpanList m_list;
  /// No less than `m_list` takes when it is encoded.
  std::size_t m_bytes = 0;
};

}  // namespace clmux::server
