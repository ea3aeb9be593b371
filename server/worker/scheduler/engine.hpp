#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "clmux/v1/submission.pb.h"
#include "common/protocol/scheduler.hpp"
#include "server/device/lane.hpp"
#include "server/worker/scheduler/admission.hpp"
#include "server/worker/scheduler/forecast.hpp"
#include "server/worker/scheduler/job.hpp"
#include "server/worker/scheduler/shares.hpp"

namespace clmux::server {

/// Decides when and on which lane each session's nodes run. It has no thread and no clock of its own.
///
/// A lane is lent to one session while it has commands there. A node joins a busy lane only behind a predecessor, and
/// only if it has none elsewhere; otherwise it waits until it is free, and an idle lane goes to the session that has
/// had least of its share.
class engine {
 public:
  using time_point = common::clock::time_point;

  struct settings {
    /// See `lane_policy::is_board`.
    bool is_board = false;
    common::clock::duration lease_time{};
    /// A launch of so many items leaves no room for another.
    std::size_t filling_items = std::numeric_limits<std::size_t>::max();
    /// See `fair_shares`.
    bool slices_time = false;
    /// A piece of a replay that takes no longer is not worth a lane of its own.
    forecast::duration brief{};
  };

  /// The first lane, if there are others, is kept from kernels. `record` is zeroed, and is kept up to date.
  engine(std::vector<std::unique_ptr<lane>> lanes, const settings& chosen, activity_record& record);

  void open_session(const activity& client, session_listener& listener);
  void set_weight(common::session_id session, std::uint64_t weight);
  /// Keeps its kernels out of batches, so that the activity record shows how long each one runs.
  void time_kernels(common::session_id session, bool timed) { m_sessions.at(session).timed = timed; }
  /// Whether the pieces of its replays get their `traced_after`, and whether all its kernels are profiled.
  void trace(common::session_id session, bool traced, bool profiled);
  [[nodiscard]] v1::PendingGraph describe_pending(common::session_id session, time_point now) const;
  [[nodiscard]] std::uint64_t device_time_ns(common::session_id session) const;
  /// From now on none of its nodes is enqueued, and no lease is granted to it. Those in the driver end as ever,
  /// and so do replays that have begun.
  void freeze(common::session_id session);
  /// Its nodes that the driver has, or has had a part of.
  [[nodiscard]] std::vector<common::node_id> enqueued(common::session_id session) const;
  /// The oldest kernel on a lane, or the replay that it is a piece of, if `lane_activity::ended` there is still
  /// `number`.
  [[nodiscard]] std::optional<common::node_id> oldest_on(std::size_t lane, std::uint64_t number) const;
  /// Cancels what the driver has not seen. The rest keeps its buffers until it ends, and the listener hears no more.
  void close_session(common::session_id session);

  /// Only `from` and `passes_failure` of the edges count. The id is not one that the session has pending.
  void add(common::session_id session, job added, std::span<const common::edge> edges);
  [[nodiscard]] bool is_pending(common::session_id session, common::node_id node) const;
  void forget_failure(common::session_id session, common::node_id node);
  [[nodiscard]] std::size_t remembered_failures(common::session_id session) const;

  /// Each request is answered by `on_lease_granted`, and undone by one `end_lease`.
  void request_lease(common::session_id session, time_point now);
  void end_lease(common::session_id session);
  /// Its requests that have not been undone, granted or not.
  [[nodiscard]] std::size_t leases(common::session_id session) const { return m_sessions.at(session).leases; }
  void set_lease_time(common::clock::duration time);
  [[nodiscard]] const admission& rules() const { return m_admission; }

  /// Collects what has ended and enqueues what may start. Returns whether anything did either.
  bool advance(time_point now);
  /// When time alone may let something start.
  [[nodiscard]] std::optional<time_point> next_review() const;
  /// 0, or the status with which the driver shows that the context is lost. Asking slows NVIDIA's launches for a while,
  /// so it can be kept to the lanes on which nothing has ended since a time.
  [[nodiscard]] std::int32_t check_context(std::optional<time_point> stalled_since);

  /// While it is paused, nothing is enqueued.
  void set_paused(bool paused);
  /// By the forecasts, and by how long the running commands have taken so far.
  [[nodiscard]] bool would_drain_within(common::clock::duration time) const;
  [[nodiscard]] bool is_running() const { return m_busy_lanes != 0; }
  /// Whether a node is free to start, and has not.
  [[nodiscard]] bool has_waiting_nodes() const { return !m_turns.empty() || !m_unfolding.empty(); }
  [[nodiscard]] std::size_t running_commands() const;
  [[nodiscard]] std::size_t lane_count() const { return m_lanes.size(); }
  /// Of all sessions, closed ones too.
  [[nodiscard]] std::size_t pending_nodes() const;

 private:
  struct lane_state;

  struct job_state : job {
    explicit job_state(job&& added) : job{std::move(added)} {}

    /// The replay that it is a piece of, if any.
    common::node_id whole{};
    /// Set once it is enqueued: where, as which of that lane's commands, and what it was expected to take.
    lane_state* lane = nullptr;
    std::uint64_t number = 0;
    forecast::duration expected{};
    /// Whether it is in a line, or for a replay in `m_unfolding`.
    bool is_ready = false;
    /// Whether it was enqueued behind other commands.
    bool follows = false;
    v1::Outcome outcome = v1::OUTCOME_SUCCEEDED;
  };

  /// Free nodes that are alike in what may hold them back, oldest first, so that none blocks one that could start.
  struct ready_queue {
    struct entry {
      common::node_id node;
      time_point since;
    };
    /// Empty for copies, fills and transfers.
    std::optional<kernel_traits> kernel;
    std::deque<entry> entries;
  };

  struct session_state {
    common::session_id id{};
    std::uint32_t pid = 0;
    std::uint32_t uid = 0;
    share account;
    forecast lengths;
    /// The driver is quicker when a buffer stays with one queue.
    lane_state* last_lane = nullptr;
    /// Null once the session has closed, after which `graph` is not touched.
    session_listener* listener = nullptr;
    common::scheduler graph;
    std::unordered_map<common::node_id, job_state> jobs;
    std::unordered_set<common::node_id> unacknowledged_failures;
    std::vector<ready_queue> ready;
    std::size_t ready_count = 0;
    std::size_t leases = 0;
    bool lease_expired = false;
    bool frozen = false;
    bool timed = false;
    bool traced = false;
    bool profiled = false;
    /// Whether it is in `m_dirty` and in `m_turns`.
    bool is_dirty = false;
    bool has_turn = false;

    [[nodiscard]] bool has_outlived_lease(const kernel_traits& kernel) const { return kernel.leased && lease_expired; }
  };

  struct lane_state {
    std::unique_ptr<lane> native;
    lane_activity* record = nullptr;
    session_state* owner = nullptr;
    std::deque<job_state*> running;
    /// When the oldest of those became the oldest.
    time_point oldest_since;
    std::uint64_t last_end_ns = 0;
    /// The number after the last of its commands that was not brief.
    std::uint64_t brief_from = 0;
    /// A node that only the lane's depth keeps from joining.
    std::optional<common::node_id> parked;
    bool needs_flush = false;
  };

  [[nodiscard]] std::optional<kernel_traits> traits_of(const job& node) const;
  /// What `fair_shares` wants to know of a kernel: what it is expected to take, if it fills the device.
  [[nodiscard]] forecast::duration filling_time(const session_state& owner, const job& node) const;
  job_state& insert(session_state& owner, job&& added, std::span<const common::edge> edges);
  void mark_dirty(session_state& owner);
  void collect(lane_state& from);
  void take_offers(session_state& owner);
  void consider(session_state& owner, job_state& node);
  [[nodiscard]] lane_state* lane_to_join(const session_state& owner, const job_state& node,
                                         forecast::duration expected);

  // engine_turns.cpp
  void make_ready(session_state& owner, job_state& node);
  void review();
  void take_turns();
  static double standing_of(const session_state* owner) { return owner->account.standing(); }
  [[nodiscard]] bool take_turn(session_state& owner);
  [[nodiscard]] lane_state* idle_lane(bool for_kernel, bool profiled, lane_state* preferred = nullptr);
  [[nodiscard]] bool leased_kernels_hold_every_lane() const;

  void enqueue(session_state& owner, job_state& node, lane_state& target, forecast::duration expected);
  void refuse(session_state& owner, job_state& node, v1::Outcome outcome);
  void finish(session_state& owner, job_state& node, const command_end& end);

  // engine_reports.cpp
  [[nodiscard]] v1::PendingCommand::State state_of(const session_state& owner, const job_state& node) const;

  // engine_replays.cpp
  void offer_to_unfold(session_state& owner, job_state& whole);
  /// False if no replay has a piece to give.
  bool unfold_some();
  void piece_ended(session_state& owner, common::node_id whole, v1::Outcome outcome, const command_end& end);

  settings m_settings;
  admission m_admission;
  fair_shares m_shares;
  std::vector<lane_state> m_lanes;
  std::size_t m_busy_lanes = 0;
  std::unordered_map<common::session_id, session_state> m_sessions;

  /// Sessions whose graphs may have offers.
  std::vector<session_state*> m_dirty;
  /// Sessions with nodes in line, in the order of their turns.
  std::deque<session_state*> m_turns;
  /// Whether the last turns left a kernel waiting for its session's share, which grows with time alone.
  bool m_holding_back = false;
  /// Whether a node waits for want of a lane. Then none joins a busy one, so that the lanes drain.
  bool m_lanes_wanted = false;
  bool m_paused = false;
  bool m_needs_turns = false;
  /// Replays that can unfold.
  std::deque<std::pair<session_state*, job_state*>> m_unfolding;
  std::vector<common::edge> m_piece_edges;

  time_point m_now;
  bool m_progressed = false;
  std::vector<ready_kernel> m_waiting_kernels;
  /// The client knows the causes; here a failure only has to travel.
  common::failure m_failure = std::make_shared<common::error>();
};

}  // namespace clmux::server
