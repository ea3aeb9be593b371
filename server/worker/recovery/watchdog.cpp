#include "server/worker/recovery/watchdog.hpp"

#include <poll.h>

#include <thread>

#include "common/base/text.hpp"

namespace clmux::server {
namespace {

using namespace std::chrono_literals;
using common::clock;
using common::printable;
using common::time_text;

constexpr auto tick = 100ms;

struct oldest_command {
  activity work;
  std::uint64_t number = 0;
};

/// The ends of the copies and fills before a kernel in its batch are seen only with the kernel's end. So the kernel
/// counts as the oldest command.
std::optional<oldest_command> oldest_on(const lane_activity& lane) {
  for (;;) {
    const std::uint64_t number = lane.ended;
    const std::uint64_t end = std::min(lane.started.load(), number + lane_depth);
    if (number >= end) return std::nullopt;
    activity found = lane.commands[number % lane_depth].load();
    for (std::uint64_t next = number + 1; next != end && found.batched && found.kernel.empty(); ++next)
      found = lane.commands[next % lane_depth].load();
    if (lane.ended == number) return oldest_command{std::move(found), number};
  }
}

}  // namespace

retirement_cause watchdog::watch() {
  std::unique_lock lock{m_mutex};
  for (;;) {
    const auto is_seen = [](const std::optional<sighting>& seen) { return seen.has_value(); };
    if (m_builds.empty() && std::ranges::none_of(m_sightings, is_seen))
      m_changed.wait(lock, [&] { return m_demand || m_dirty || !m_builds.empty(); });
    if (m_changed.wait_for(lock, tick, [&] { return m_demand.has_value(); })) return *m_demand;
    m_dirty.exchange(false);
    const time_point now = clock::now();
    if (auto cause = inspect_builds(now)) return *cause;

    lock.unlock();
    // Others may be stuck behind the culprit, which has then been running for longest.
    std::optional<retirement_cause> first;
    time_point first_since = time_point::max();
    for (std::size_t index = 0; index < max_lanes; ++index) {
      auto cause = inspect_lane(index, now);
      if (!cause || m_sightings[index].value().first_seen >= first_since) continue;
      first = std::move(cause);
      first_since = m_sightings[index].value().first_seen;
    }
    if (first) return *first;
    lock.lock();
  }
}

/// Only a kernel that was there first counts, so that a stream of brief ones cannot hide an endless one.
void watchdog::note_end(const sighting& ended, time_point now) {
  for (std::optional<sighting>& other : m_sightings) {
    if (other && other->first_seen >= ended.first_seen) other->since = now;
  }
}

std::optional<retirement_cause> watchdog::inspect_lane(std::size_t index, time_point now) {
  std::optional<sighting>& seen = m_sightings[index];
  const std::optional<oldest_command> oldest = oldest_on(m_record->lanes[index]);
  if (seen && (!oldest || oldest->number != seen->number)) note_end(sighting{*seen}, now);
  if (!oldest || !seen || seen->session != oldest->work.session) {
    seen = oldest ? std::optional{sighting{oldest->work.session, oldest->number, now}} : std::nullopt;
    return std::nullopt;
  }
  if (std::exchange(seen->number, oldest->number) != oldest->number) {
    seen->since = seen->first_seen = now;
    return std::nullopt;
  }
  if (oldest->work.kernel.empty()) return std::nullopt;

  retirement_cause cause{.culprit = oldest->work, .kernel = {{index, oldest->number}}};
  const std::string kernel = fmt::format("kernel '{}'", printable(oldest->work.kernel));
  if (const std::shared_ptr<client_session> session = living(oldest->work.session)) {
    const std::chrono::milliseconds limit{session->limits().kernel_time()};
    if (limit == 0ms || now - seen->since < limit) return std::nullopt;
    const std::string deed = "ran for longer than the daemon's `kernel_time` of " + time_text(limit);
    cause.reason = "a kernel " + deed;
    cause.details =
        fmt::format("{} of process {} ({}) {}", kernel, oldest->work.pid, printable(session->identity().name), deed);
    cause.verdict = {common::error_code::limit_exceeded,
                     fmt::format("{} {} (split its work, or have the limit raised)", kernel, deed)};
    return cause;
  }
  seen->orphaned_since = seen->orphaned_since.value_or(now);
  if (now - *seen->orphaned_since < m_orphan_time.load()) return std::nullopt;
  const std::string deed = "outlived its session by the daemon's `orphan_time` of " + time_text(m_orphan_time);
  cause.reason = "a kernel " + deed;
  cause.details = fmt::format("{} of process {} {}", kernel, oldest->work.pid, deed);
  return cause;
}

std::optional<retirement_cause> watchdog::inspect_builds(time_point now) {
  std::erase_if(m_builds, [](const abandoned_build& build) { return build.has_ended(); });
  // At least a tick, in which the refusal reaches its client.
  if (m_builds.empty() || now - m_builds.front().since < std::max<clock::duration>(m_orphan_time, tick))
    return std::nullopt;
  activity culprit = m_builds.front().builder;
  culprit.session = {};
  return retirement_cause{
      "a build went on long past the daemon's `build_time`",
      fmt::format("a build for process {} went on long past the daemon's `build_time`", culprit.pid), culprit};
}

bool watchdog::is_draining(const retirement_cause& cause) const {
  for (std::size_t index = 0; index < max_lanes; ++index) {
    const std::optional<oldest_command> oldest = oldest_on(m_record->lanes[index]);
    if (!oldest || !living(oldest->work.session)) continue;
    const bool is_culprit = cause.kernel ? cause.kernel->lane == index && cause.kernel->number == oldest->number
                                         : cause.culprit.session == oldest->work.session;
    if (!is_culprit) return true;
  }
  return false;
}

std::shared_ptr<client_session> watchdog::living(common::session_id session) const {
  const std::shared_ptr<client_session> found = m_find(session);
  if (!found) return nullptr;
  pollfd socket{found->transport().socket().get(), POLLRDHUP};
  return ::poll(&socket, 1, 0) > 0 ? nullptr : found;
}

void watchdog::mark_dirty() {
  // `watch` clears the flag and then reads the record. So either it sees the new command, or this sees the flag clear.
  if (m_dirty.exchange(true)) return;
  const std::lock_guard lock{m_mutex};
  m_changed.notify_one();
}

void watchdog::demand(retirement_cause cause) {
  const std::lock_guard lock{m_mutex};
  if (!m_demand) m_demand = std::move(cause);
  m_changed.notify_one();
}

void watchdog::abandon_build(activity builder, std::function<bool()> has_ended) {
  const std::lock_guard lock{m_mutex};
  m_builds.push_back({std::move(builder), std::move(has_ended), clock::now()});
  m_changed.notify_one();
}

bool watchdog::await_running_commands(time_point deadline) const {
  std::array<std::uint64_t, max_lanes> awaited{};
  std::ranges::transform(m_record->lanes, awaited.begin(),
                         [](const lane_activity& lane) { return std::min(lane.started.load(), lane.ended + 1); });
  for (std::size_t index = 0; index < max_lanes; ++index) {
    for (; m_record->lanes[index].ended < awaited[index]; std::this_thread::sleep_for(1ms)) {
      if (clock::now() >= deadline) return false;
    }
  }
  return true;
}

}  // namespace clmux::server
