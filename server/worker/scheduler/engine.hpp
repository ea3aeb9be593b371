#pragma once

#include <memory>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "server/worker/scheduler/hold_ups.hpp"
#include "server/worker/scheduler/replay_queue.hpp"
#include "server/worker/scheduler/turns.hpp"

namespace clmux::server {

/// Decides when and on which lane each session's nodes run. It has no thread and no clock of its own.
///
/// A lane is lent to one session while it has commands there. A job joins a busy lane behind its predecessors if
/// `lane_set` finds it a place. Otherwise it waits until it is free, and then for its session's turn at an idle lane.
class engine {
 public:
  using time_point = common::clock::time_point;

  struct settings {
    /// See `lane_policy::is_board`.
    bool is_board = false;
    common::clock::duration lease_time{};
    /// A launch of this many work-items fills the device.
    std::size_t filling_items = std::numeric_limits<std::size_t>::max();
    /// See `fair_shares`.
    bool slices_time = false;
    /// A command that takes no longer is not worth a lane of its own.
    forecast::duration brief{};
    /// Whether a branch may take an idle lane before its predecessors have ended.
    bool forks = false;
    /// The length from which `hold_ups` counts a kernel as long. With 0, no session is moved for its long kernels.
    forecast::duration long_kernel{};
    /// See `lane_policy::has_ranks`.
    bool has_ranks = false;
  };

  /// `on_busy` is as for `lane_set`.
  engine(
      std::vector<std::unique_ptr<lane>> lanes, const settings& chosen, activity_record& record,
      std::function<void()> on_busy = [] {});

  void open_session(const activity& client, session_listener& listener);
  void set_weight(common::session_id session, std::uint64_t weight);
  void set_priority(common::session_id session, wire::priority level);
  /// Keeps its kernels out of batches, so that the activity record shows how long each one runs.
  void time_kernels(common::session_id session, bool timed) { m_sessions.at(session).timed = timed; }
  /// Whether the pieces of its replays get their `traced_after`, and whether all its kernels are profiled.
  void trace(common::session_id session, bool traced, bool profiled);
  [[nodiscard]] v1::PendingGraph describe_pending(common::session_id session, time_point now) const;
  [[nodiscard]] std::uint64_t device_time_ns(common::session_id session) const;
  /// From now on none of its nodes is enqueued, and no lease is granted to it. Those in the driver end as ever,
  /// and so do replays that have begun.
  void freeze(common::session_id session);
  void thaw(common::session_id session);
  /// Fails its nodes that this back end cannot run.
  void refuse_obstructed(common::session_id session, v1::Outcome outcome);
  /// Lets it run suspects here.
  void tolerate(common::session_id session) { m_sessions.at(session).runs_suspects = true; }
  /// For a session that is not to move after all: each of its obstructed nodes starts, or is reported again.
  void stay(common::session_id session) { review_obstacles(m_sessions.at(session)); }
  /// Launches of these programs are obstructed.
  void set_suspects(std::vector<program_hash> programs);
  /// Its nodes that the driver has or has had a part of, and the markers among those.
  [[nodiscard]] std::vector<common::node_id> enqueued(common::session_id session) const;
  /// Cancels what the driver has not seen. The rest keeps its buffers until it ends, and the listener hears no more.
  void close_session(common::session_id session);

  /// The id is not one that the session has pending.
  void add(common::session_id session, job&& added, std::span<const job_edge> edges);
  [[nodiscard]] bool is_pending(common::session_id session, common::node_id node) const;
  /// Whether a replay may go to the driver as one command. If not, it is unfolded, so that its steps can be traced,
  /// timed, or made to take turns with other sessions' work.
  [[nodiscard]] bool can_run_whole(common::session_id session, const recorded_graph& graph) const;
  void forget_failure(common::session_id session, common::node_id node);
  [[nodiscard]] std::size_t remembered_failures(common::session_id session) const;

  /// Each request is answered by `on_lease_granted`, and undone by one `end_lease`.
  void request_lease(common::session_id session, time_point now);
  void end_lease(common::session_id session);
  /// Its requests that have not been undone, granted or not.
  [[nodiscard]] std::size_t leases(common::session_id session) const { return m_sessions.at(session).leases; }
  void set_lease_time(common::clock::duration time);
  [[nodiscard]] const admission& rules() const { return m_admission; }

  /// Reports what has ended. Returns whether anything has.
  bool collect(time_point now);
  /// Must follow `collect`. Enqueues what may start, and returns whether anything started or ended.
  bool schedule();
  /// Both, for a caller with nothing to do between them.
  bool advance(time_point now) {
    const bool has_collected = collect(now);
    return schedule() || has_collected;
  }
  /// When time alone may let something start.
  [[nodiscard]] std::optional<time_point> next_review() const;

  /// While it is paused, nothing is enqueued.
  void set_paused(bool paused);
  [[nodiscard]] lane_set& lanes() { return m_lanes; }
  [[nodiscard]] const lane_set& lanes() const { return m_lanes; }
  [[nodiscard]] bool is_running() const { return m_lanes.busy() != 0; }
  /// Whether a node is free to start, and has not.
  [[nodiscard]] bool has_waiting_nodes() const { return !m_turns.is_empty() || !m_replays.is_empty(); }
  /// Of all sessions, closed ones too.
  [[nodiscard]] std::size_t pending_nodes() const;

 private:
  job_state& insert(session_state& owner, job&& added, std::span<const job_edge> edges);
  /// The launch that keeps the job from running in this worker, or null.
  [[nodiscard]] const launch_command* obstacle_in(const session_state& owner, const job_state& node) const;
  void review_obstacles(session_state& owner);
  void mark_dirty(session_state& owner);
  void note_kernel_end(session_state& owner, const job_state& node, const command_end& end);
  /// False if the lane's oldest job cannot be reported yet, as a predecessor on another lane has not been.
  bool collect_from(lane_state& from);
  void take_offers(session_state& owner);
  void consider(session_state& owner, job_state& node);
  /// False if it must wait.
  bool enqueue_behind(session_state& owner, job_state& node);
  void take_turns();
  /// False if no replay has a piece to give.
  bool unfold_some();
  void enqueue(session_state& owner, job_state& node, const lane_place& place);
  /// For a kernel that is about to be enqueued.
  void choose_rank(session_state& owner, job_state& node);
  static void report_start(const session_state& owner, const job_state& node);
  static void start(session_state& owner, job_state& node);
  void refuse(session_state& owner, job_state& node, v1::Outcome outcome);
  void finish(session_state& owner, job_state& node, const command_end& end);

  settings m_settings;
  admission m_admission;
  fair_shares m_shares;
  lane_set m_lanes;
  turns m_turns{m_lanes, m_admission, m_shares};
  replay_queue m_replays;
  hold_ups m_hold_ups{m_settings.long_kernel};
  /// Sorted.
  std::vector<program_hash> m_suspects;
  std::unordered_map<common::session_id, session_state> m_sessions;

  /// Sessions whose graphs may have offers.
  std::vector<session_state*> m_dirty;
  bool m_paused = false;
  bool m_needs_turns = false;
  time_point m_now;
  bool m_progressed = false;
  /// How many jobs have ended.
  std::uint64_t m_ends = 0;
  /// The client knows the causes; here a failure only has to travel.
  common::failure m_failure = std::make_shared<common::error>();

  // These are reused from call to call, to save allocations.
  std::vector<job_edge> m_piece_edges;
  std::vector<ready_kernel> m_waiting_kernels;
};

}  // namespace clmux::server
