#include "server/supervisor/accept/access.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <vector>

#include "common/base/text.hpp"
#include "common/protocol/grant_uids.hpp"

namespace clmux::supervisor {
namespace {

using common::error_code;
using common::fail;
using common::result;

constexpr const char* unidentified = "the clmux daemon cannot identify its client";

result<std::vector<gid_t>> supplementary_groups(const common::descriptor& connection) {
  std::vector<gid_t> groups;
  socklen_t size = 0;
  while (::getsockopt(connection.get(), SOL_SOCKET, SO_PEERGROUPS, groups.data(), &size) != 0) {
    if (errno != ERANGE) return common::fail_system(unidentified, error_code::permission_denied);
    groups.resize(size / sizeof(gid_t));
  }
  return groups;
}

result<ucred> credentials_of(const common::descriptor& connection) {
  ucred credentials{};
  socklen_t size = sizeof credentials;
  if (::getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &credentials, &size) != 0) {
    return common::fail_system(unidentified, error_code::permission_denied);
  }
  return credentials;
}

}  // namespace

result<peer> admit_to_grant(const common::descriptor& connection, std::shared_ptr<const v1::Grant> grant) {
  return credentials_of(connection).map([&](const ucred& credentials) {
    return peer{.pid = credentials.pid, .uid = grant->uid(), .grant = std::move(grant)};
  });
}

common::error grant_has_ended(const v1::Grant& grant) {
  return {error_code::device_lost, fmt::format("the grant `{}` has been revoked: ask an administrator for another",
                                               common::printable(grant.name()))};
}

result<peer> access_rules::admit(const common::descriptor& connection) const {
  const auto known = credentials_of(connection);
  if (!known) return common::pass_on(known);
  const ucred& credentials = *known;
  if (common::is_grant_uid(credentials.uid)) {
    return fail(error_code::permission_denied,
                "the clmux daemon keeps the uids from {} to {} for its grants: run as another user, or use a grant",
                common::first_grant_uid, common::last_grant_uid);
  }
  peer caller{credentials.pid, credentials.uid,
              credentials.uid == 0 || (owner_administers && credentials.uid == ::geteuid())};
  bool allowed = !is_restricted || users.contains(caller.uid);
  if (admin_group || !groups.empty()) {
    auto held = supplementary_groups(connection);
    if (!held) return common::pass_on(held);
    held->push_back(credentials.gid);
    for (const gid_t group : *held) {
      if (group == admin_group) caller.administrator = true;
      if (groups.contains(group)) allowed = true;
    }
  }
  if (allowed || caller.administrator) return caller;
  return fail(error_code::permission_denied,
              "user {} may not use this clmux daemon: ask to be added to `users` or `groups` in its `[access]`",
              caller.uid);
}

result<> check_device_node(const std::string& node, const common::descriptor& offered) {
  struct stat wanted {};
  if (::stat(node.c_str(), &wanted) != 0 || !S_ISCHR(wanted.st_mode)) {
    return fail(error_code::permission_denied,
                "this device's `node`, {}, is not a character device: have the daemon's configuration corrected",
                common::printable(node));
  }
  // Anyone who can name a file can open it with O_PATH.
  const int mode = ::fcntl(offered.get(), F_GETFL);
  struct stat given {};
  if (mode >= 0 && (mode & (O_ACCMODE | O_PATH)) == O_RDWR && ::fstat(offered.get(), &given) == 0 &&
      S_ISCHR(given.st_mode) && given.st_rdev == wanted.st_rdev) {
    return {};
  }
  return fail(error_code::permission_denied,
              "this device is only for programs that can open its `node`, {}, for reading and writing: ask for access "
              "to that file, or run in a job that has been given the device",
              common::printable(node));
}

}  // namespace clmux::supervisor
