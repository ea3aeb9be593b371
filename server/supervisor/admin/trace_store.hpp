#pragma once

#include <functional>
#include <map>

#include "clmux/internal/supervision.pb.h"
#include "clmux/v1/control.pb.h"
#include "server/supervisor/accept/access.hpp"

namespace clmux::supervisor {

/// A session, as far as recordings choose by it.
struct recordable {
  const v1::SessionStatus& status;
  std::uint64_t tag = 0;
};

/// Holds spans from their workers' reports until those who record them ask. It belongs to the loop's thread.
class trace_store {
 public:
  common::result<> start(const peer& viewer, const v1::StartRecordingRequest& terms);
  /// Empties the viewer's recording. The reply has an error if there is none.
  v1::ReadRecordingReply take(const peer& viewer);
  /// Returns whether there was one.
  bool stop(const peer& viewer);

  [[nodiscard]] internal::Tracing wanted_for(const recordable& session) const;
  [[nodiscard]] bool covers(const peer& viewer, const recordable& session) const;
  void add(const recordable& session, const v1::SpanList& list);
  /// Tells the recordings that do not cover it, if their viewer records another session of its worker.
  void note_device_time(const recordable& session, std::uint64_t nanoseconds,
                        const std::function<bool(const peer&)>& records_neighbour);
  /// For a session whose last spans will never come.
  void cut_short(const recordable& session);

 private:
  struct recording {
    peer viewer;
    v1::StartRecordingRequest terms;
    v1::ReadRecordingReply unread;
    std::size_t bytes = 0;

    [[nodiscard]] bool covers(const recordable& session) const {
      return viewer.oversees(session.status.uid()) && (terms.tag() == 0 || terms.tag() == session.tag);
    }
  };

  void make_room(uid_t user, std::size_t bytes);

  /// By `peer::admission`.
  std::map<std::uint64_t, recording> m_recordings;
};

}  // namespace clmux::supervisor
