#pragma once

#include <optional>
#include <set>
#include <string>

#include "server/supervisor/accept/client.hpp"
#include "server/supervisor/config/device_plan.hpp"

namespace clmux::supervisor {

/// Whom a device is closed to.
enum class drain { no, newcomers, everyone };

/// A device, and what its workers have shown so far.
struct device_state {
  device_plan plan;
  /// Whether a worker has become ready.
  bool tried = false;
  bool lacks_landlock = false;
  /// Whether the latest worker that wanted the CUDA back end could not have it.
  bool lacks_cuda = false;
  drain drained = drain::no;
  /// The processes that were using it when it was drained, perhaps under an earlier daemon.
  std::set<process_id> incumbents;
  /// The first user to be given a session while the device could not keep users apart. Its kernels may have left
  /// anything in the daemon's files, so this lasts as long as the daemon, or until an administrator revokes it if it is
  /// a grant.
  std::optional<uid_t> sole_user;

  void note_backend(const internal::ChosenBackend& chosen);
  /// The device as clients should see it, without the features that its workers have turned out to lack.
  [[nodiscard]] v1::Device as_listed() const;
  /// Such as "device 0 (name)".
  [[nodiscard]] std::string text() const;
  /// Why it can serve only one user, as a clause; or null.
  [[nodiscard]] const char* obstacle_to_sharing() const;
  /// Fails if the device is drained. A client is returning if it has lost a worker.
  [[nodiscard]] common::result<> check_open(bool for_returning) const;
  [[nodiscard]] common::result<> check_user(uid_t user) const;
};

}  // namespace clmux::supervisor
