#pragma once

#include <map>
#include <string>
#include <vector>

#include "tests/support/daemon.hpp"

namespace clmux::test::stress {

using namespace std::chrono_literals;

/// Its epoch is that of CLOCK_MONOTONIC, in which clients give their times.
using clock = std::chrono::steady_clock;

inline clock::time_point time_from(std::uint64_t nanoseconds) {
  return clock::time_point{std::chrono::nanoseconds{nanoseconds}};
}
inline double seconds_in(clock::duration length) { return std::chrono::duration<double>{length}.count(); }

/// Named counts, such as "descriptors".
using counts = std::map<std::string, std::int64_t>;

struct worker_status {
  pid_t pid;
  std::size_t device;
  std::string label;
  bool responding;
  /// Its sessions and native objects.
  counts held;
};

/// A daemon as the stress program uses it. PoCL gives it two devices, and it treats the second as discrete.
class site {
 public:
  /// `more` is added to its configuration.
  explicit site(const std::string& more = {});

  /// The names of its devices, by index.
  [[nodiscard]] std::vector<std::string> devices() const;
  [[nodiscard]] std::vector<worker_status> workers() const;
  /// The process that serves this label on this device, or 0.
  [[nodiscard]] pid_t worker_for(const std::string& label, std::size_t device) const;

  /// Returns once a spare worker has opened its device.
  void await_spare() const;

  /// Changes a limit of a running client, as in "weight=3".
  void limit(pid_t client, const std::string& setting) const;
  /// Changes one of the whole daemon.
  void limit(const std::string& setting) const;

  /// Has that label's workers leave.
  void end_label(const std::string& label) const;

  /// Starts `stress-client`.
  [[nodiscard]] process start_client(std::vector<std::string> arguments, const std::string& label,
                                     const environment& changes = {}) const;
  [[nodiscard]] process start_puppet(const std::string& label, std::size_t device) const;

  /// Starts it on the same devices, with no daemon between.
  [[nodiscard]] static process start_directly(std::vector<std::string> arguments);

  /// Throws if the log tells of a worker that crashed by itself.
  void check_log() const;
  /// Prints its status and the end of its log to the standard error.
  void dump() const;

  daemon server;
};

/// The rest of a client's next line, which must start with `word`.
std::string expect(process& client, const std::string& word);

/// Ends a client's input, and requires a clean exit.
void dismiss(process& client);

}  // namespace clmux::test::stress
