#pragma once

#include <cerrno>
#include <string>
#include <system_error>
#include <utility>

#include <fmt/core.h>
#include <tl/expected.hpp>

namespace clmux::common {

/// The values are those of `v1::ErrorCode` and of the public `errc`.
enum class error_code {
  /// Never leaves the process: the program has failed an OpenCL user event.
  cancelled = -1,
  runtime = 1,
  nd_range = 4,
  kernel_argument = 6,
  build = 7,
  invalid = 8,
  memory_allocation = 9,
  feature_not_supported = 12,
  daemon_unavailable = 100,
  device_lost = 101,
  dependency_failed = 102,
  limit_exceeded = 103,
  permission_denied = 104,
};

/// The failures that a caller may handle or wait out. Callers pass all other failures on.
enum class condition {
  none,
  /// A socket has no input, or no room.
  would_block,
  /// The other end of a socket has closed.
  hung_up,
  no_descriptors,
  /// The user has more descriptors on their way through sockets than this process may have open.
  too_many_in_transit,
  nobody_listens,
  /// A request did not get through, though its receiver may still be there.
  unanswered,
  /// The daemon is stopping, and expects another to follow it.
  restarting,
};

constexpr condition condition_of(int system_code) {
  switch (system_code) {
    case EAGAIN: return condition::would_block;
    case EPIPE:
    case ECONNRESET: return condition::hung_up;
    case EMFILE:
    case ENFILE: return condition::no_descriptors;
    case ETOOMANYREFS: return condition::too_many_in_transit;
    default: return condition::none;
  }
}

struct error {
  error_code code = error_code::runtime;
  std::string message;
  condition state = condition::none;
  /// The OpenCL status behind it, if any.
  int driver_status = 0;
  /// The driver has refused an OpenCL program's launch, which thus changed nothing.
  bool is_refusal = false;
};

template <typename T = void>
using result = tl::expected<T, error>;

template <typename... Args>
[[nodiscard]] tl::unexpected<error> fail(error_code code, fmt::format_string<Args...> format, Args&&... args) {
  return tl::unexpected<error>{error{code, fmt::format(format, std::forward<Args>(args)...)}};
}

/// "`action`: " and what the `errno` value `cause` says.
[[nodiscard]] inline tl::unexpected<error> fail_system(const char* action, int cause,
                                                       error_code code = error_code::runtime) {
  return tl::unexpected<error>{
      error{code, action + (": " + std::generic_category().message(cause)), condition_of(cause)}};
}

/// The failure of the system call just made.
[[nodiscard]] inline tl::unexpected<error> fail_system(const char* action, error_code code = error_code::runtime) {
  return fail_system(action, errno, code);
}

template <typename T>
[[nodiscard]] bool failed_as(const result<T>& outcome, condition state) {
  return !outcome && outcome.error().state == state;
}

/// Hands a failed result's error on to the caller.
template <typename T>
[[nodiscard]] tl::unexpected<error> pass_on(const result<T>& failed) {
  return tl::unexpected<error>{failed.error()};
}

}  // namespace clmux::common
