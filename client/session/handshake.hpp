#pragma once

#include <chrono>
#include <span>
#include <string>
#include <vector>

#include "clmux/v1/handshake.pb.h"
#include "common/os/descriptor.hpp"

namespace clmux::detail {

// Reaching the daemon over `session.sock`. Nothing here starts a thread.

/// Generous, since a Hello may wait for a worker to open its device on a busy node.
inline constexpr std::chrono::seconds answer_time{120};

/// `$CLMUX_DIR`, else `$XDG_RUNTIME_DIR/clmux` if a daemon is there, else the system's. It is absolute.
std::string daemon_directory();

/// Fails with `daemon_unavailable` or `permission_denied`, and the cure.
common::result<common::descriptor> connect_to_daemon(const std::string& directory = daemon_directory(),
                                                     std::chrono::seconds patience = answer_time);

struct greeting {
  v1::Welcome welcome;
  std::vector<common::descriptor> attachments;
  /// Only from `call_daemon`.
  common::descriptor socket;
};

/// Sends the Hello, adding the protocol version, and waits for the Welcome. A refusal comes back as the error; if the
/// daemon hangs up instead, it fails as `hung_up`.
common::result<greeting> say_hello(const common::descriptor& socket, v1::Hello hello,
                                   std::span<const int> attachments = {}, std::chrono::seconds patience = answer_time);

/// Connects and says the Hello. A daemon that hangs up is leaving the caller to its successor, so it tries again.
common::result<greeting> call_daemon(const std::string& directory, const v1::Hello& hello,
                                     std::chrono::seconds patience = answer_time);

/// Every device of the daemon, whatever `$CLMUX_DEVICE` says.
common::result<v1::DeviceList> list_devices(const std::string& directory = daemon_directory(),
                                            std::chrono::seconds patience = answer_time);

/// `v1::Welcome::fate`.
common::result<std::string> inquire(const std::string& directory, std::uint64_t worker);

}  // namespace clmux::detail
