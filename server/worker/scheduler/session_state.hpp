#pragma once

// What the engine and its parts know of one session. For the dispatch thread only.

#include <deque>
#include <optional>
#include <unordered_set>
#include <vector>

#include "common/protocol/scheduler.hpp"
#include "server/worker/scheduler/admission.hpp"
#include "server/worker/scheduler/forecast.hpp"
#include "server/worker/scheduler/job.hpp"
#include "server/worker/scheduler/shares.hpp"

namespace clmux::server {

struct lane_state;

/// A job that has not ended. One that has started is on a lane, or else is a **marker**: it has no command, and its
/// successors may follow its predecessors into the driver.
struct job_state : job, common::vertex<job_state> {
  explicit job_state(job&& added) : job{std::move(added)} {}

  /// Empty unless it is a launch.
  std::optional<kernel_traits> kernel;
  /// The replay that it is a piece of, if any.
  job_state* whole = nullptr;
  /// Whether it is in a ready queue, or for a replay in the `replay_queue`.
  bool is_ready = false;
  /// Whether it has a launch that must not run in this worker, and so does not start.
  bool is_obstructed = false;
  v1::Outcome outcome = v1::OUTCOME_SUCCEEDED;

  // Set once it is enqueued.

  lane_state* lane = nullptr;
  /// Which of that lane's commands it is.
  std::uint64_t number = 0;
  forecast::estimate length;
  /// Whether others' brief kernels go ahead of it.
  bool is_long = false;
  /// Whether it was enqueued behind other commands, and whether the last of those was not its predecessor.
  bool follows = false;
  bool shares_lane = false;
  /// Whether the driver holds it back for commands on other lanes.
  bool awaits_other_lanes = false;
};

/// Free jobs that are alike in what may hold them back, oldest first, so that none blocks one that could start.
struct ready_queue {
  struct entry {
    job_state* node;
    common::clock::time_point since;
  };
  /// Empty for copies, fills and transfers.
  std::optional<kernel_traits> kernel;
  std::deque<entry, common::pooled<entry>> entries;
};

struct session_state {
  common::session_id id{};
  std::uint32_t pid = 0;
  std::uint32_t uid = 0;
  share account;
  forecast lengths;
  /// The driver is quicker when a buffer stays with one queue.
  lane_state* last_lane = nullptr;
  /// Null once the session has closed, after which its jobs' edges are not followed.
  session_listener* listener = nullptr;
  common::pooled_map<common::node_id, job_state> jobs;
  common::scheduler<job_state> order;
  std::unordered_set<common::node_id> unacknowledged_failures;
  std::vector<ready_queue> ready;
  std::size_t ready_count = 0;
  /// How many of `jobs` have started.
  std::size_t started_count = 0;
  std::size_t leases = 0;
  bool lease_expired = false;
  bool frozen = false;
  /// It could not be set apart, and so runs suspects here.
  bool runs_suspects = false;
  bool timed = false;
  bool traced = false;
  bool profiled = false;
  /// Whether its `order` may have offers, and whether it is waiting for a turn.
  bool is_dirty = false;
  bool has_turn = false;

  [[nodiscard]] bool has_outlived_lease(const kernel_traits& kernel) const { return kernel.leased && lease_expired; }
  /// Whether anything is waiting for its commands in the driver to end.
  [[nodiscard]] bool awaits_ends() const {
    return listener == nullptr || started_count != jobs.size() || listener->awaits_ends();
  }
  /// A replay that has begun runs to its end.
  [[nodiscard]] bool is_held_by_freeze(const job_state& node) const { return frozen && node.whole == nullptr; }
};

}  // namespace clmux::server
