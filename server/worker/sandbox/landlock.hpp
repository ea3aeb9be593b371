#pragma once

#include <filesystem>
#include <vector>

#include "common/base/result.hpp"

namespace clmux::server {

/// Files, and directories with all that is below them. Links are followed, and a path that is missing grants nothing.
struct path_grants {
  /// To read and execute.
  std::vector<std::filesystem::path> read;
  /// Also to write, create, remove and control as a device.
  std::vector<std::filesystem::path> write;
  /// Only to list the names in.
  std::vector<std::filesystem::path> list;
};

/// Denies every other path to the calling thread and its descendants, for good. Needs `no_new_privs`.
/// False, with nothing denied, if the kernel has no Landlock that a driver can work under.
common::result<bool> restrict_paths(const path_grants& grants);

}  // namespace clmux::server
