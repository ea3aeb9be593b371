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

struct error {
  error_code code = error_code::runtime;
  std::string message;
  /// The `errno` behind it, if any.
  int system_code = 0;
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

/// The failure of the system call just made: "`action`: " and what `errno` says.
[[nodiscard]] inline tl::unexpected<error> fail_system(const char* action, error_code code = error_code::runtime) {
  const int cause = errno;
  return tl::unexpected<error>{error{code, action + (": " + std::generic_category().message(cause)), cause}};
}

/// Hands a failed result's error on to the caller.
template <typename T>
[[nodiscard]] tl::unexpected<error> pass_on(const result<T>& failed) {
  return tl::unexpected<error>{failed.error()};
}

}  // namespace clmux::common
