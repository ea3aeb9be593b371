#pragma once

#include <array>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <string>

namespace clmux::server {

/// Nothing unless the variable holds an absolute path.
inline std::optional<std::filesystem::path> directory_named_by(const char* variable) {
  const char* value = std::getenv(variable);
  if (value == nullptr || *value != '/') return std::nullopt;
  return value;
}

/// Where the daemon's environment puts its workers' caches.
inline std::optional<std::filesystem::path> cache_root() {
  // systemd gives a list, of directories that are already the service's own.
  if (const auto list = directory_named_by("CACHE_DIRECTORY"))
    return list->native().substr(0, list->native().find(':'));
  if (const auto caches = directory_named_by("XDG_CACHE_HOME")) return *caches / "clmux";
  if (const auto home = directory_named_by("HOME")) return *home / ".cache/clmux";
  return std::nullopt;
}

/// A driver that has a cache of its own, below a worker's unless the daemon's `variable` names another root.
struct driver_cache_place {
  const char* variable;
  const char* folder;
};
inline constexpr std::array<driver_cache_place, 2> driver_cache_places{
    {{"POCL_CACHE_DIR", "pocl"}, {"CUDA_CACHE_PATH", "nvidia"}}};

/// The folder of a user's workers, in each root.
inline std::string cache_folder_of(std::uint32_t user) { return "user-" + std::to_string(user); }

}  // namespace clmux::server
