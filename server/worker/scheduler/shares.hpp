#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "common/base/clock.hpp"
#include "common/protocol/commands.hpp"

namespace clmux::server {

/// Sessions that have one weight between them. Those that have work divide it.
struct share_pool {
  std::size_t open = 0;
  std::size_t with_work = 0;
};

/// One session's account of device time, which only `fair_shares` changes.
class share {
 public:
  /// The device time that the session has had and is about to have, divided by its weight. The lowest standing has the
  /// next turn.
  [[nodiscard]] double standing() const {
    return m_position + static_cast<double>(m_kernels) * m_kernel_cost / weight();
  }
  [[nodiscard]] std::uint64_t charged_ns() const { return static_cast<std::uint64_t>(m_charged); }
  [[nodiscard]] wire::priority priority() const { return m_priority; }
  [[nodiscard]] std::size_t lanes() const { return m_lanes; }
  /// Enqueued work cannot be recalled. So a session may have no more long kernels on all its lanes together than one
  /// lane may hold.
  [[nodiscard]] bool has_enough_enqueued() const { return m_is_wide && m_filling >= 32; }

 private:
  friend class fair_shares;

  [[nodiscard]] double weight() const {
    return m_pool != nullptr && m_pool->with_work > 1 ? m_weight / static_cast<double>(m_pool->with_work) : m_weight;
  }

  double m_weight = 1;
  wire::priority m_priority = wire::priority::normal;
  /// Only while it is open, and may be null.
  share_pool* m_pool = nullptr;
  // In nanoseconds.
  double m_charged = 0;
  double m_position = 0;
  double m_charged_at_last_end = 0;
  /// What one of its kernels has been charged lately.
  double m_kernel_cost = 1e6;

  bool m_cost_known = false;
  bool m_open = false;
  bool m_has_work = false;
  /// Whether it has had long kernels that fill the device on several lanes at once, since it was last idle.
  bool m_is_wide = false;
  std::size_t m_lanes = 0;
  std::size_t m_kernels = 0;
  /// Those of them that fill the device; and what its latest kernel is expected to take if it is one such, or else 0.
  std::size_t m_filling = 0;
  std::chrono::nanoseconds m_filling_time{};
  /// With no lane, it counts as backlogged until then: a client that launches and waits has its next kernel on the way.
  common::clock::time_point m_expected_until;
  /// Its kernels in the driver that others' brief ones go ahead of.
  std::size_t m_long_kernels = 0;
  /// When the session will have earned the device time of the brief kernels that it ran ahead of others' long ones.
  common::clock::time_point m_paid_at;
};

/// Charges each instant, in equal parts, to the lanes that have work, and says who is ahead of their share.
///
/// Two sessions are **unlike** if their weights differ. They are also unlike if both have kernels that fill the device,
/// and either one has them on several lanes, or time is sliced and they differ much in length. Only an unlike session
/// holds another back. The filling kernels of unlike sessions never overlap: one would only wait in the driver, and be
/// charged for that. No session is held back for one of a lower priority.
///
/// A state machine: the caller supplies the time. A share stays where it is from `open` until it has no lane.
class fair_shares {
 public:
  using time_point = common::clock::time_point;

  /// For a kernel that fills the device, what it is expected to take; otherwise 0.
  using filling_time = std::chrono::nanoseconds;

  /// `slices_time` is for a CPU, whose driver runs kernels in turn where the system would slice time among processes.
  explicit fair_shares(bool slices_time) : m_slices_time{slices_time} {}

  /// The shares that are opened with the same `pool` have one weight between them.
  void open(share& account, std::optional<std::uint32_t> pool);
  /// What it still has in the driver is charged, and holds nobody back.
  void close(share& account);
  void set_weight(share& account, std::uint64_t weight);
  static void set_priority(share& account, wire::priority level) { account.m_priority = level; }
  [[nodiscard]] bool has_equal_weights() const {
    return m_weights.size() <= 1 && (m_parties <= 1 || m_parties == m_open_shares);
  }

  /// Comes before any of the following that happen at `now`.
  void pass_time(time_point now);

  /// For a session that had no nodes and now has some. It gets no credit for the time in which it was idle.
  void arrive(share& account);
  /// For one that now has none.
  static void rest(share& account);
  void take_lane(share& account);
  void leave_lane(share& account);
  static void start_kernel(share& account, filling_time filling);
  void end_kernel(share& account, filling_time filling);

  // These are called only on devices where brief kernels go ahead of long ones. There, a kernel on a lane may not be
  // running.

  void start_long_kernel(share& account);
  void end_long_kernel(share& account);
  /// `load` is as in `forecast::estimate`.
  void start_brief_kernel(share& account, std::chrono::nanoseconds load);

  /// Whether it must not start such a kernel, even on an idle lane. One that only waits for room is then expected.
  [[nodiscard]] bool holds_back(share& account, filling_time filling);
  /// When a session that is only expected will stop holding others back.
  [[nodiscard]] std::optional<time_point> next_review() const;

 private:
  void count_weight(const share& account, int change);
  void activate(share& account);
  [[nodiscard]] bool is_sliced(const share& account) const {
    return m_slices_time && account.m_filling_time != filling_time{};
  }
  /// The part of the device that is due to it while it goes ahead of an equal's long kernel; or else empty.
  [[nodiscard]] std::optional<double> part_beside_long_kernels(const share& account) const;
  [[nodiscard]] bool are_unlike(const share& one, const share& other) const;

  bool m_slices_time;
  /// How many open shares have each weight.
  std::map<double, int> m_weights;
  std::map<std::uint32_t, share_pool> m_pools;
  std::size_t m_open_shares = 0;
  /// The pools, and the open shares that are in none.
  std::size_t m_parties = 0;
  /// Those that have a lane, or are expected.
  std::vector<share*> m_active;
  std::size_t m_busy_lanes = 0;
  std::size_t m_long_kernels = 0;
  /// The highest value that the lowest position among the active sessions has reached.
  double m_floor = 0;
  time_point m_now;
};

}  // namespace clmux::server
