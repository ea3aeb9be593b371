#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include <boost/circular_buffer.hpp>

#include "server/device/lane.hpp"
#include "server/worker/scheduler/session_state.hpp"

namespace clmux::server {

struct lane_state {
  std::unique_ptr<lane> native;
  lane_activity* record = nullptr;
  /// The session that it is lent to, while it has commands.
  session_state* owner = nullptr;
  boost::circular_buffer<job_state*> running{lane_depth};
  /// When the oldest of those became the oldest.
  common::clock::time_point oldest_since;
  std::uint64_t last_end_ns = 0;
  /// Jobs of the owner's that may be able to start when a command ends here, though they are not free.
  boost::container::static_vector<common::node_id, 8> parked;
  /// When it was last given a command, until it has been flushed.
  std::optional<common::clock::time_point> unflushed_since;

  void park(common::node_id node);
};

/// A job's place behind commands that are in the driver.
struct lane_place {
  lane_state* lane = nullptr;
  /// `lane_order::needs` and `lane_order::on_other_lanes`.
  std::uint64_t needs = 0;
  boost::container::small_vector<awaited_command, 2> on_other_lanes;
  bool shares_lane = false;
  bool follows_marker = false;
};

/// The worker's lanes, and which of them can take a job. The first, if there are others, is kept from kernels.
class lane_set {
 public:
  using time_point = common::clock::time_point;

  /// `record` is zeroed, and is kept up to date. Commands of up to `brief` are never worth a lane of their own.
  /// With `forks`, a branch may take an idle lane before its predecessors have ended.
  /// `on_busy` runs when an idle lane gets a command: after the record has it, and before the driver does.
  lane_set(std::vector<std::unique_ptr<lane>> lanes, activity_record& record, forecast::duration brief, bool forks,
           std::function<void()> on_busy);

  [[nodiscard]] std::span<lane_state> all() { return m_lanes; }
  [[nodiscard]] std::span<const lane_state> all() const { return m_lanes; }
  [[nodiscard]] std::size_t busy() const { return m_busy; }

  /// For a free job. Null if none is idle.
  [[nodiscard]] lane_state* find_idle(bool for_kernel, bool profiled, lane_state* preferred = nullptr);
  /// For a job whose predecessors have all started, and not all ended. With no place, the job may have been parked.
  [[nodiscard]] std::optional<lane_place> find_behind(const session_state& owner, const job_state& node,
                                                      forecast::duration expected);

  /// For a job whose `length` is set.
  void enqueue(session_state& owner, job_state& node, const lane_place& place, time_point now);
  /// Takes the lane's oldest job off it, if that has ended.
  [[nodiscard]] std::optional<command_end> take_oldest(lane_state& from, time_point now);
  /// Without `is_urgent`, it may put off the lanes whose ends nobody awaits.
  void flush(time_point now, bool is_urgent);
  /// Whether `flush` must be called again soon.
  [[nodiscard]] bool needs_flush() const { return m_needs_flush; }

  /// 0, or the status with which the driver shows that the context is lost. Asking slows NVIDIA's launches for a while,
  /// so it can be kept to the lanes on which nothing has ended since a time.
  [[nodiscard]] std::int32_t check_context(std::optional<time_point> stalled_since);
  /// By the forecasts, and by how long the running commands have taken so far.
  [[nodiscard]] bool would_drain_within(common::clock::duration time, time_point now) const;
  [[nodiscard]] bool are_all_leased() const;
  /// The oldest kernel on a lane, or the replay that it is a piece of, if `lane_activity::ended` there is still
  /// `number`.
  [[nodiscard]] std::optional<common::node_id> oldest_kernel(std::size_t lane, std::uint64_t number) const;

 private:
  /// An idle lane that can wait for all of these, if a branch is worth one. Null otherwise.
  [[nodiscard]] lane_state* find_for_branch(const job_state& predecessor, const job_state& node,
                                            std::span<const awaited_command> earlier);
  [[nodiscard]] bool may_share(const job_state& predecessor) const;
  /// With more lanes busy than this, the device has enough work to run side by side, and the idle lanes are left for
  /// other sessions.
  [[nodiscard]] bool has_lanes_to_spare() const { return m_busy <= m_lanes.size() / 4; }
  [[nodiscard]] bool is_for_transfers(const lane_state& candidate) const {
    return &candidate == &m_lanes.front() && m_lanes.size() > 1;
  }

  std::vector<lane_state> m_lanes;
  forecast::duration m_brief;
  bool m_forks;
  std::function<void()> m_on_busy;
  std::size_t m_busy = 0;
  bool m_needs_flush = false;
};

}  // namespace clmux::server
