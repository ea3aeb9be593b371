#pragma once

#include <chrono>
#include <span>
#include <string>
#include <vector>

#include "clmux/v1/handshake.pb.h"
#include "common/base/clock.hpp"
#include "common/os/descriptor.hpp"

namespace clmux::common {

// Reaching the daemon over `session.sock`. Nothing here starts a thread.

/// Generous, since a Hello may wait for a worker to open its device on a busy node.
inline constexpr std::chrono::seconds answer_time{120};

/// `$CLMUX_DIR`, else `$XDG_RUNTIME_DIR/clmux` if a daemon is there, else the system's. It is absolute.
std::string daemon_directory();

/// A grant's daemon is expected back whenever it is away.
bool is_granted(const std::string& directory);

/// Fails with `daemon_unavailable` or `permission_denied`, and the cure.
result<descriptor> connect_to_daemon(const std::string& directory = daemon_directory(),
                                     std::chrono::seconds patience = answer_time);

struct greeting {
  v1::Welcome welcome;
  std::vector<descriptor> attachments;
  /// Only from `call_daemon`.
  descriptor socket;
};

/// Sends the Hello, adding the protocol version, and waits for the Welcome. A refusal comes back as the error; if the
/// daemon hangs up instead, it fails as `hung_up`.
result<greeting> say_hello(const descriptor& socket, v1::Hello hello, std::span<const int> attachments = {},
                           std::chrono::seconds patience = answer_time);

/// Decides whether to say a Hello again, on a new connection. A daemon that hangs up or is restarting has left the
/// caller to its successor, and a worker that hangs up to the next worker.
class hello_retries {
 public:
  explicit hello_retries(std::chrono::seconds patience = answer_time) : m_deadline{clock::now() + patience} {}
  /// It may pause first.
  bool allow_another(const error& failure);

 private:
  clock::time_point m_deadline;
  int m_hang_ups = 0;
};

/// Connects and says the Hello, with `hello_retries`.
result<greeting> call_daemon(const std::string& directory, const v1::Hello& hello,
                             std::chrono::seconds patience = answer_time);

/// Every device of the daemon, whatever `$CLMUX_DEVICE` says.
result<v1::DeviceList> list_devices(const std::string& directory = daemon_directory(),
                                    std::chrono::seconds patience = answer_time);

/// `v1::Welcome::fate`.
result<std::string> inquire(const std::string& directory, std::uint64_t worker);

}  // namespace clmux::common
