#include "server/worker/sandbox/landlock.hpp"

#include <fcntl.h>
#include <linux/landlock.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cstdint>

#include "common/os/descriptor.hpp"

namespace clmux::server {
namespace {

using common::descriptor;
using common::result;

// The headers may stop at the first version of the interface, though the running kernel is newer.
constexpr std::uint64_t refer_right = 1U << 13;
constexpr std::uint64_t truncate_right = 1U << 14;
constexpr std::uint64_t device_control_right = 1U << 15;
constexpr std::uint64_t abstract_socket_and_signal_scopes = 3;
struct ruleset_attributes {
  std::uint64_t handled_access_fs = 0;
  std::uint64_t handled_access_net = 0;
  std::uint64_t scoped = 0;
};

constexpr std::uint64_t read_rights =
    LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR;
constexpr std::uint64_t write_rights = ~std::uint64_t{LANDLOCK_ACCESS_FS_MAKE_CHAR | LANDLOCK_ACCESS_FS_MAKE_BLOCK};
/// The others are an error on anything but a directory.
constexpr std::uint64_t file_rights = LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_READ_FILE |
                                      LANDLOCK_ACCESS_FS_WRITE_FILE | truncate_right | device_control_right;

ruleset_attributes all_known_to(long version) {
  ruleset_attributes all{.handled_access_fs = (refer_right << 1) - 1};
  if (version >= 3) all.handled_access_fs |= truncate_right;
  if (version >= 5) all.handled_access_fs |= device_control_right;
  if (version >= 6) all.scoped = abstract_socket_and_signal_scopes;
  return all;
}

result<> grant(const descriptor& ruleset, const std::vector<std::filesystem::path>& paths, std::uint64_t rights) {
  for (const std::filesystem::path& path : paths) {
    descriptor file{::open(path.c_str(), O_PATH | O_CLOEXEC)};
    struct stat status {};
    if (!file || ::fstat(file.get(), &status) != 0) continue;
    const landlock_path_beneath_attr rule{.allowed_access = S_ISDIR(status.st_mode) ? rights : rights & file_rights,
                                          .parent_fd = file.get()};
    if (rule.allowed_access == 0) continue;
    if (::syscall(SYS_landlock_add_rule, ruleset.get(), LANDLOCK_RULE_PATH_BENEATH, &rule, 0) != 0)
      return common::fail_system("cannot add a path to the worker's confinement");

    // A rule belongs to an inode, and /proc makes a new one for a name that the kernel's cache has let go.
    struct statfs system {};
    if (::fstatfs(file.get(), &system) == 0 && system.f_type == PROC_SUPER_MAGIC) static_cast<void>(file.release());
  }
  return {};
}

}  // namespace

result<bool> restrict_paths(const path_grants& grants) {
  const long version = ::syscall(SYS_landlock_create_ruleset, nullptr, 0, LANDLOCK_CREATE_RULESET_VERSION);
  // The first version forbids every rename from one directory to another, which PoCL needs.
  if (version < 2) return false;

  const ruleset_attributes all = all_known_to(version);
  const descriptor ruleset{static_cast<int>(::syscall(SYS_landlock_create_ruleset, &all, sizeof all, 0))};
  if (!ruleset) return common::fail_system("cannot create the worker's Landlock rules");
  return grant(ruleset, grants.read, read_rights)
      .and_then([&] { return grant(ruleset, grants.list, LANDLOCK_ACCESS_FS_READ_DIR); })
      .and_then([&] { return grant(ruleset, grants.write, write_rights & all.handled_access_fs); })
      .and_then([&]() -> result<bool> {
        if (::syscall(SYS_landlock_restrict_self, ruleset.get(), 0) == 0) return true;
        return common::fail_system("cannot apply the worker's Landlock rules");
      });
}

}  // namespace clmux::server
