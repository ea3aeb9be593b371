#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "common/base/clock.hpp"
#include "server/shared/activity.hpp"
#include "server/worker/session/client_session.hpp"

namespace clmux::server {

/// Why a worker makes way for another.
struct retirement_cause {
  /// As `v1::Handover::reason`, naming nobody.
  std::string reason;
  /// The same with names, for the log and for the culprit's user.
  std::string details = reason;
  /// The session is 0 if nobody is to blame.
  activity culprit;
  /// Where the culprit's kernel is, and `lane_activity::ended` there. Without it, all that session's kernels are meant.
  struct place {
    std::size_t lane;
    std::uint64_t number;
  };
  std::optional<place> kernel;
  /// What that kernel fails with.
  std::optional<common::error> verdict;
  /// Whether the supervisor asked for it, and nothing is at fault.
  bool was_ordered = false;
};

/// Watches for what only a new process can stop: a kernel or a build that will not end. It goes by the activity record
/// alone, since the dispatch thread may be stuck in the driver behind that very kernel. It sleeps while all is idle.
class watchdog {
 public:
  /// Null for a session that has ended.
  using session_finder = std::function<std::shared_ptr<client_session>(common::session_id)>;

  watchdog(const activity_record& record, session_finder find) : m_record{&record}, m_find{std::move(find)} {}

  /// For one thread. Returns when the worker must go.
  retirement_cause watch();
  /// Whether the driver still has commands that are worth waiting for.
  [[nodiscard]] bool is_draining(const retirement_cause& cause) const;

  // Any thread.

  /// The record has a new command on a lane that had none. Cheap.
  void mark_dirty();
  /// The first demand is kept.
  void demand(retirement_cause cause);
  /// A build that has passed its time, and has `orphan_time` left to end.
  void abandon_build(activity builder, std::function<bool()> has_ended);
  void set_orphan_time(common::clock::duration time) { m_orphan_time = time; }
  /// Whether the command that each lane is running now has ended by then.
  [[nodiscard]] bool await_running_commands(common::clock::time_point deadline) const;

 private:
  using time_point = common::clock::time_point;

  /// A lane's oldest command.
  struct sighting {
    common::session_id session{};
    std::uint64_t number = 0;
    time_point since;
    /// It holds for all of that session's commands on the lane.
    std::optional<time_point> orphaned_since;
    /// When it became the oldest. `since` is later if it may have been waiting for earlier kernels.
    time_point first_seen = since;
  };

  struct abandoned_build {
    activity builder;
    std::function<bool()> has_ended;
    time_point since;
  };

  [[nodiscard]] std::shared_ptr<client_session> living(common::session_id session) const;
  /// Restarts the clocks of the other kernels that may have been waiting for this one.
  void note_end(const sighting& ended, time_point now);
  std::optional<retirement_cause> inspect_lane(std::size_t index, time_point now);
  std::optional<retirement_cause> inspect_builds(time_point now);

  const activity_record* m_record;
  session_finder m_find;
  std::atomic<common::clock::duration> m_orphan_time;
  std::atomic<bool> m_dirty = false;
  /// The watching thread's.
  std::array<std::optional<sighting>, max_lanes> m_sightings;

  std::mutex m_mutex;
  std::condition_variable m_changed;
  // Under `m_mutex`.
  std::optional<retirement_cause> m_demand;
  std::vector<abandoned_build> m_builds;
};

}  // namespace clmux::server
