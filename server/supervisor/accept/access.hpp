#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <set>
#include <string>

#include "clmux/v1/status.pb.h"
#include "common/os/descriptor.hpp"

namespace clmux::supervisor {

/// Who is at the other end of a connection, on the kernel's word.
struct peer {
  /// 0 if the process is outside the daemon's PID namespace.
  pid_t pid = 0;
  /// Its grant's, if it has one.
  uid_t uid = 0;
  bool administrator = false;
  /// Tells its connection to the Admin service from all others; 0 if this is not one.
  std::uint64_t admission = 0;
  /// The grant through whose socket it came, if any.
  std::shared_ptr<const v1::Grant> grant;

  /// Whether it may see and control what is that user's.
  [[nodiscard]] bool oversees(uid_t owner) const { return administrator || uid == owner; }
  /// Whose workers serve it.
  [[nodiscard]] uid_t worker_uid() const { return grant ? grant->worker_uid() : uid; }
};

/// The configuration's `[access]`.
struct access_rules {
  /// Whether `users` or `groups` is given, even as an empty list.
  bool is_restricted = false;
  std::set<uid_t> users;
  std::set<gid_t> groups;
  std::optional<gid_t> admin_group;
  /// False for the system's service, whose account is also that of its workers, and so of users' kernels.
  bool owner_administers = true;

  /// Fails with `permission_denied`.
  [[nodiscard]] common::result<peer> admit(const common::descriptor& connection) const;
};

/// For a connection to a grant's socket, where it does not matter who the caller is.
common::result<peer> admit_to_grant(const common::descriptor& connection, std::shared_ptr<const v1::Grant> grant);
/// What its clients are told.
common::error grant_has_ended(const v1::Grant& grant);

/// Whether `offered`, which may be empty, shows that its sender can open the character device `node` itself.
common::result<> check_device_node(const std::string& node, const common::descriptor& offered);

}  // namespace clmux::supervisor
