#pragma once

#include <chrono>
#include <cstdint>
#include <vector>

#include "clmux/info.hpp"

namespace clmux {
namespace detail {

struct event_impl;

/// Rounds up, and keeps a duration such as `hours::max()` from overflowing.
template <typename Rep, typename Period>
std::chrono::nanoseconds to_timeout(const std::chrono::duration<Rep, Period>& timeout) {
  constexpr std::chrono::hours century{24 * 365 * 100};
  const std::chrono::duration<double> seconds = timeout;
  if (seconds.count() <= 0) return {};
  return seconds < century ? std::chrono::ceil<std::chrono::nanoseconds>(timeout) : century;
}

}  // namespace detail

/// The state of one command. A command that has failed is complete; its error goes to its queue's handler.
class CLMUX_API event : public detail::handle<detail::event_impl> {
 public:
  /// An event that is complete.
  event();
  event(detail::from_impl, std::shared_ptr<detail::event_impl> impl) : handle{std::move(impl)} {}

  void wait() const;
  /// Waits, then hands its queue's asynchronous errors to their handler.
  void wait_and_throw() const;
  static void wait(const std::vector<event>& events);
  static void wait_and_throw(const std::vector<event>& events);

  /// Whether the command completed in time. It is not cancelled if not.
  template <typename Rep, typename Period>
  [[nodiscard]] bool wait_for(const std::chrono::duration<Rep, Period>& timeout) const {
    return wait_at_most(detail::to_timeout(timeout));
  }

  template <typename Param>
  [[nodiscard]] typename Param::return_type get_info() const {
    return query(Param{});
  }

  /// All but `command_submit` wait for this command alone. Throws `errc::invalid` without `enable_profiling`.
  template <typename Param>
  [[nodiscard]] typename Param::return_type get_profiling_info() const {
    return profile(Param{});
  }

 private:
  [[nodiscard]] bool wait_at_most(std::chrono::nanoseconds timeout) const;
  [[nodiscard]] info::event_command_status query(info::event::command_execution_status) const;
  [[nodiscard]] std::uint64_t profile(info::event_profiling::command_submit) const;
  [[nodiscard]] std::uint64_t profile(info::event_profiling::command_start) const;
  [[nodiscard]] std::uint64_t profile(info::event_profiling::command_end) const;
  [[nodiscard]] bool profile(info::event_profiling::estimated) const;
};

}  // namespace clmux

template <>
struct std::hash<clmux::event> : clmux::detail::handle_hash {};
