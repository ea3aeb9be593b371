#include "server/supervisor/admin/trace_store.hpp"

#include "common/protocol/wire_error.hpp"

namespace clmux::supervisor {
namespace {

using common::error_code;

/// The memory that one user's unread spans may take.
constexpr std::size_t max_unread_bytes = std::size_t{32} << 20;

}  // namespace

common::result<> trace_store::start(const peer& viewer, const v1::StartRecordingRequest& terms) {
  if (m_recordings.try_emplace(viewer.admission, recording{viewer, terms}).second) return {};
  return common::fail(error_code::invalid, "this connection is already recording: open another");
}

v1::ReadRecordingReply trace_store::take(const peer& viewer) {
  v1::ReadRecordingReply reply;
  if (const auto found = m_recordings.find(viewer.admission); found != m_recordings.end()) {
    reply.Swap(&found->second.unread);
    found->second.bytes = 0;
  } else {
    common::to_wire({error_code::invalid, "this connection is not recording: start first"}, *reply.mutable_error());
  }
  return reply;
}

bool trace_store::stop(const peer& viewer) { return m_recordings.erase(viewer.admission) != 0; }

internal::Tracing trace_store::wanted_for(const recordable& session) const {
  internal::Tracing wanted = internal::TRACING_OFF;
  for (const auto& [admission, each] : m_recordings) {
    if (each.covers(session))
      wanted = std::max(wanted, each.terms.profiled() ? internal::TRACING_PROFILED : internal::TRACING_OBSERVED);
  }
  return wanted;
}

bool trace_store::covers(const peer& viewer, const recordable& session) const {
  const auto found = m_recordings.find(viewer.admission);
  return found != m_recordings.end() && found->second.covers(session);
}

/// Drops spans from the fullest recording, so that one whose reader has stopped does not starve the user's others.
void trace_store::make_room(uid_t user, std::size_t bytes) {
  std::size_t held = 0;
  recording* fullest = nullptr;
  for (auto& [admission, each] : m_recordings) {
    if (each.viewer.uid != user) continue;
    held += each.bytes;
    if (fullest == nullptr || each.bytes > fullest->bytes) fullest = &each;
  }
  if (held + bytes <= max_unread_bytes) return;
  v1::ReadRecordingReply emptied;
  emptied.set_cut_short(fullest->unread.cut_short());
  emptied.set_dropped(fullest->unread.dropped());
  *emptied.mutable_others_time_ns() = fullest->unread.others_time_ns();
  for (const v1::ReadRecordingReply::Part& part : fullest->unread.parts())
    emptied.set_dropped(emptied.dropped() + part.list().dropped() +
                        static_cast<std::uint64_t>(part.list().spans_size()));
  fullest->unread.Swap(&emptied);
  fullest->bytes = 0;
}

void trace_store::add(const recordable& session, const v1::SpanList& list) {
  const auto spans = static_cast<std::size_t>(list.spans_size());
  const std::size_t bytes = list.ByteSizeLong() + spans * sizeof(v1::Span) + session.status.SpaceUsedLong();
  for (auto& [admission, each] : m_recordings) {
    if (!each.covers(session)) continue;
    make_room(each.viewer.uid, bytes);
    each.bytes += bytes;
    v1::ReadRecordingReply::Part& part = *each.unread.add_parts();
    *part.mutable_list() = list;
    *part.mutable_session() = session.status;
    part.mutable_session()->clear_usage();
    part.mutable_session()->clear_limits();
  }
}

void trace_store::note_device_time(const recordable& session, std::uint64_t nanoseconds,
                                   const std::function<bool(const peer&)>& records_neighbour) {
  for (auto& [admission, each] : m_recordings) {
    if (nanoseconds != 0 && !each.covers(session) && records_neighbour(each.viewer))
      (*each.unread.mutable_others_time_ns())[session.status.device()] += nanoseconds;
  }
}

void trace_store::cut_short(const recordable& session) {
  for (auto& [admission, each] : m_recordings) {
    if (each.covers(session)) each.unread.set_cut_short(each.unread.cut_short() + 1);
  }
}

}  // namespace clmux::supervisor
