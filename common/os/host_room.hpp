#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace clmux::common {

struct host_room {
  std::uint64_t size = 0;
  /// Whose limit it is, for a message: the host or a control group.
  const char* holder = "";
};

/// How much more memory this process can have before the kernel kills for it, as far as the files below `root` tell.
std::optional<host_room> available_host_memory(const std::filesystem::path& root = "/");

}  // namespace clmux::common
