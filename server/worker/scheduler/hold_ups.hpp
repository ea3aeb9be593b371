#pragma once

#include <array>
#include <chrono>
#include <map>

#include "common/base/ids.hpp"

namespace clmux::server {

/// Finds the sessions whose long kernels keep delaying other sessions' brief ones. Times are in nanoseconds.
class hold_ups {
 public:
  using duration = std::chrono::nanoseconds;

  struct ended_kernel {
    common::session_id session{};
    /// What it is forecast to take with the device to itself.
    duration least{};
    bool fills_device = false;
    /// When it had nothing left to wait for but the device.
    std::uint64_t ready_ns = 0;
    std::uint64_t start_ns = 0;
    std::uint64_t end_ns = 0;
  };

  /// A kernel is long from `long_kernel` on.
  explicit hold_ups(duration long_kernel) : m_long_kernel{long_kernel} {}

  /// True, once for a session, when it has held others up so often that it should have a worker of its own.
  [[nodiscard]] bool note(const ended_kernel& kernel);
  void forget(common::session_id session) { m_records.erase(session); }

 private:
  struct record {
    /// What its last few kernels took. It knows of a change of length sooner than a forecast does.
    std::array<duration, 3> taken{};
    /// For its latest kernel that was badly delayed: the forecast length, the least of `taken` then, and when it ended.
    duration delayed_least = duration::max();
    duration delayed_steady = duration::max();
    std::uint64_t delayed_until_ns = 0;
    /// Grows with each long kernel of this session that delayed another session, and shrinks with each that did not.
    duration blame{};
    bool is_named = false;
  };

  duration m_long_kernel;
  std::map<common::session_id, record> m_records;
};

}  // namespace clmux::server
