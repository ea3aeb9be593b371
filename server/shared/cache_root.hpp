#pragma once

#include <cstdlib>
#include <filesystem>
#include <optional>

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

}  // namespace clmux::server
