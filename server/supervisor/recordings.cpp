#include "server/supervisor/recordings.hpp"

#include "common/wire_error.hpp"

namespace clmux::supervisor {
namespace {

using common::error_code;

/// The memory that one user's unread spans may take.
constexpr std::size_t max_unread_bytes = std::size_t{32} << 20;

}  // namespace

common::result<> recordings::start(const peer& viewer, const v1::StartRecordingRequest& terms) {
  if (m_recordings.try_emplace(viewer.admission, recording{viewer, terms}).second) return {};
  return common::fail(error_code::invalid, "this connection is already recording: open another");
}

v1::ReadRecordingReply recordings::take(const peer& viewer) {
  v1::ReadRecordingReply reply;
  if (const auto found = m_recordings.find(viewer.admission); found != m_recordings.end()) {
    reply.Swap(&found->second.unread);
    found->second.bytes = 0;
  } else {
    common::to_wire({error_code::invalid, "this connection is not recording: start first"}, *reply.mutable_error());
  }
  return reply;
}

bool recordings::stop(const peer& viewer) { return m_recordings.erase(viewer.admission) != 0; }

internal::Tracing recordings::wanted_for(const recordable& session) const {
  internal::Tracing wanted = internal::TRACING_OFF;
  for (const auto& [admission, each] : m_recordings) {
    if (each.covers(session))
      wanted = std::max(wanted, each.terms.profiled() ? internal::TRACING_PROFILED : internal::TRACING_OBSERVED);
  }
  return wanted;
}

bool recordings::covers(const peer& viewer, const recordable& session) const {
  const auto found = m_recordings.find(viewer.admission);
  return found != m_recordings.end() && found->second.covers(session);
}

void recordings::add(const recordable& session, const v1::SpanList& list) {
  std::map<uid_t, std::size_t> held;
  for (const auto& [admission, each] : m_recordings) held[each.viewer.uid] += each.bytes;
  const auto spans = static_cast<std::size_t>(list.spans_size());
  const std::size_t bytes = list.ByteSizeLong() + spans * sizeof(v1::Span) + session.status.SpaceUsedLong();
  for (auto& [admission, each] : m_recordings) {
    if (!each.covers(session)) continue;
    if (held[each.viewer.uid] + bytes > max_unread_bytes) {
      each.unread.set_dropped(each.unread.dropped() + spans + list.dropped());
      continue;
    }
    held[each.viewer.uid] += bytes;
    each.bytes += bytes;
    v1::ReadRecordingReply::Part& part = *each.unread.add_parts();
    *part.mutable_list() = list;
    *part.mutable_session() = session.status;
    part.mutable_session()->clear_usage();
    part.mutable_session()->clear_limits();
  }
}

void recordings::cut_short(const recordable& session) {
  for (auto& [admission, each] : m_recordings) {
    if (each.covers(session)) each.unread.set_cut_short(each.unread.cut_short() + 1);
  }
}

}  // namespace clmux::supervisor
