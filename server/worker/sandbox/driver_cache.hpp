#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "common/base/result.hpp"

namespace clmux::server {

/// Where a worker's driver keeps compiled programs.
struct driver_cache {
  /// Holds all that the administrator has not sent elsewhere.
  std::filesystem::path home;
  /// `home` and the others. Beside each are other users' caches.
  std::vector<std::filesystem::path> directories;
  /// Why programs will not outlive this worker, for the log.
  std::vector<std::string> problems;
  /// For temporary files.
  std::filesystem::path scratch;

  /// Names a disk of these that cannot take a build's usual files and `size` bytes more.
  [[nodiscard]] common::result<> check_room(std::size_t size = 0) const;
};

/// Makes the directories of `owner`, and points drivers at them and at `scratch` through the environment, so no other
/// thread may be running. Where one cannot be used, `scratch` stands in.
driver_cache prepare_driver_cache(const std::string& owner, const std::filesystem::path& scratch);

}  // namespace clmux::server
