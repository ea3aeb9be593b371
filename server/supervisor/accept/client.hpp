#pragma once

#include <span>
#include <vector>

#include "clmux/v1/handshake.pb.h"
#include "common/base/ids.hpp"
#include "common/protocol/constants.hpp"
#include "server/supervisor/accept/access.hpp"

namespace clmux::supervisor {

/// A connection that has not been answered.
struct caller {
  common::descriptor connection;
  peer who;
  std::vector<common::descriptor> attachments;
  /// The protocol version that was settled.
  std::uint32_t version = common::protocol_version;

  /// Never blocks: this is the first packet on the connection, so there is room for it.
  void answer(v1::Welcome welcome, std::span<const int> descriptors = {}) const;
  void refuse(const common::error& cause, v1::Welcome welcome = {}) const;
};

/// One process, as distinct from a later one with the same pid.
struct process_id {
  pid_t pid = 0;
  /// In clock ticks since the boot. Absent if /proc does not show the process.
  std::optional<std::uint64_t> started;
  /// Without `started`, a process is known only by its one session.
  common::session_id only_session{};

  /// Whether it is known to have exited.
  [[nodiscard]] bool has_exited() const;
  friend auto operator<=>(const process_id&, const process_id&) = default;
};

/// A caller that has asked for a session.
struct client : caller {
  v1::Hello::Attach attach;
  common::session_id session;
  process_id process;
  std::string name;
  /// How many workers have left without reading its adoption.
  unsigned missed_workers = 0;
  /// See `v1::SessionStatus`.
  std::string moved_because;

  /// Fills in `process` and `name`.
  void identify();
};

}  // namespace clmux::supervisor
