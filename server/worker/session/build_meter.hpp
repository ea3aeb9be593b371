#pragma once

#include <mutex>
#include <set>

#include "clmux/v1/status.pb.h"
#include "clmux/v1/trace.pb.h"
#include "server/device/command.hpp"

namespace clmux::server {

/// Counts and times one session's waits for builds. Any thread.
class build_meter {
 public:
  /// Returns the time, for `end`.
  std::uint64_t begin();
  /// `program` is null if the build has failed.
  void end(std::uint64_t start_ns, const built_program* program, bool was_compiled);
  /// For a session that is closing: makes one failed span of its wait for the builds that have yet to end.
  void cut_short();

  [[nodiscard]] bool is_waiting() const;
  /// The time includes that of the builds which have yet to end.
  void add_to(v1::SessionUsage& usage) const;

  void keep_spans(bool wanted);
  /// Whether a build has begun and has not ended, or has ended since the last `take_spans`.
  [[nodiscard]] bool has_news() const;
  v1::SpanList take_spans();

 private:
  mutable std::mutex m_mutex;
  std::size_t m_waiting = 0;
  /// Since when `m_waiting` has not been 0.
  std::uint64_t m_since_ns = 0;
  std::uint64_t m_builds = 0;
  std::uint64_t m_time_ns = 0;
  bool m_has_ended_one = false;
  bool m_keeps_spans = false;
  v1::SpanList m_spans;
  /// The first programs that have had a span.
  std::set<program_hash> m_seen;
};

}  // namespace clmux::server
