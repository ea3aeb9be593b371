#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>

#include <boost/container/flat_map.hpp>

#include "common/base/clock.hpp"
#include "common/base/ids.hpp"

namespace clmux::server {

/// What can keep a kernel from running beside others.
struct kernel_traits {
  /// Its program, on a board that holds one at a time; otherwise 0.
  std::uint64_t image = 0;
  bool prints = false;
  /// Whether it was submitted under a lease, and so may be joined to others by pipes.
  bool leased = false;

  bool operator==(const kernel_traits&) const = default;
};

struct ready_kernel {
  common::session_id session{};
  kernel_traits traits;
  common::clock::time_point since;
};

/// Which kernels may start, given leases, images and printf. A state machine: the caller supplies the time.
class admission {
 public:
  using time_point = common::clock::time_point;
  using duration = common::clock::duration;

  /// When another FPGA image is wanted: how long the loaded one stays while it has work, and how long once it has none.
  static constexpr std::chrono::milliseconds image_turn{1000};
  static constexpr std::chrono::milliseconds image_linger{20};

  explicit admission(duration lease_time) : m_lease_time{lease_time} {}

  void set_lease_time(duration time) { m_lease_time = time; }

  /// Whether `review` has anything to decide even if no kernel with traits is waiting.
  [[nodiscard]] bool has_leases() const { return m_holder || !m_requests.empty(); }

  /// Brings the decisions up to date. `waiting` has each session's oldest ready kernel of each kind.
  /// Returns the session whose lease has just begun, if any.
  std::optional<common::session_id> review(time_point now, std::span<const ready_kernel> waiting);
  /// When time alone will call for another review.
  [[nodiscard]] std::optional<time_point> next_review() const { return m_next_review; }

  [[nodiscard]] bool allows(const ready_kernel& kernel) const;
  /// Whether such a kernel may be enqueued behind its session's running work, without taking a turn.
  [[nodiscard]] bool allows_pipelining(common::session_id session, const kernel_traits& traits) const;
  void started(common::session_id session, const kernel_traits& traits);
  void ended(common::session_id session, const kernel_traits& traits, time_point now);

  void request_lease(common::session_id session, time_point now);
  /// Also withdraws a request. The device stays closed to others until the session's leased kernels have ended.
  void release_lease(common::session_id session);
  [[nodiscard]] bool holds_lease(common::session_id session) const { return m_holder == session && !m_ending; }
  [[nodiscard]] std::optional<common::session_id> holder() const { return m_holder; }
  /// The session whose lease the last review took away, if any.
  [[nodiscard]] std::optional<common::session_id> just_expired() const { return m_just_expired; }
  /// The session whose kernels have gone on past its lease's end for as long again. Only a new context can free the
  /// device.
  [[nodiscard]] std::optional<common::session_id> stuck_holder() const { return m_stuck ? m_holder : std::nullopt; }

 private:
  struct running_kernels {
    std::size_t all = 0;
    std::size_t leased = 0;
  };

  struct lease_request {
    common::session_id session;
    /// Other sessions' kernels that were ready by then go first.
    time_point since;
  };

  [[nodiscard]] bool lease_allows(const ready_kernel& kernel) const;
  [[nodiscard]] bool image_allows(const ready_kernel& kernel) const;
  [[nodiscard]] running_kernels running_of(common::session_id session) const;
  void review_holder(time_point now, std::span<const ready_kernel> waiting);
  std::optional<common::session_id> review_requests(std::span<const ready_kernel> waiting);
  void review_image(time_point now, std::span<const ready_kernel> waiting);
  void review_printing(std::span<const ready_kernel> waiting);
  void review_again_at(time_point time);

  duration m_lease_time;
  std::optional<time_point> m_next_review;
  boost::container::flat_map<common::session_id, running_kernels> m_running;
  std::size_t m_all_running = 0;

  std::deque<lease_request> m_requests;
  std::optional<common::session_id> m_holder;
  std::optional<common::session_id> m_just_expired;
  bool m_ending = false;
  bool m_stuck = false;
  /// How long the holder has kept others waiting, up to the last review; and that review's time, if they still wait.
  duration m_kept_waiting{};
  std::optional<time_point> m_contended_at;

  std::uint64_t m_image = 0;
  bool m_image_closing = false;
  /// The first end of a kernel of the image, by which it had been loaded; and the last.
  std::optional<time_point> m_image_loaded;
  time_point m_image_last_used;

  std::size_t m_printing = 0;
  common::session_id m_printer{};
  bool m_printer_closing = false;
};

}  // namespace clmux::server
