#include "common/os/host_room.hpp"

#include <algorithm>
#include <fstream>
#include <limits>
#include <string>

namespace clmux::common {
namespace {

namespace fs = std::filesystem;

/// The number that follows `key` at the start of a line; with no key, the file's first.
std::optional<std::uint64_t> number_in(const fs::path& path, std::string_view key = {}) {
  std::ifstream file{path};
  for (std::string word; !key.empty() && file >> word && word != key;)
    file.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  std::uint64_t number = 0;
  return file >> number ? std::optional{number} : std::nullopt;
}

fs::path own_control_group(const fs::path& root) {
  std::ifstream file{root / "proc/self/cgroup"};
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("0::/")) return line.substr(line.find('/') + 1);
  }
  return {};
}

}  // namespace

std::optional<host_room> available_host_memory(const fs::path& root) {
  constexpr std::uint64_t kibibyte = 1024;
  const std::optional<std::uint64_t> free = number_in(root / "proc/meminfo", "MemAvailable:");
  if (!free) return std::nullopt;
  const std::uint64_t swap = number_in(root / "proc/meminfo", "SwapFree:").value_or(0) * kibibyte;
  host_room room{*free * kibibyte + swap, "the host"};

  for (fs::path group = own_control_group(root);; group = group.parent_path()) {
    const fs::path files = root / "sys/fs/cgroup" / group;
    if (const std::optional<std::uint64_t> limit = number_in(files / "memory.max")) {
      // The rest of what it is charged is cache, which the kernel can drop.
      const std::uint64_t held =
          number_in(files / "memory.stat", "anon").value_or(0) + number_in(files / "memory.stat", "shmem").value_or(0);
      const std::uint64_t left =
          *limit - std::min(held, *limit) + std::min(swap, number_in(files / "memory.swap.max").value_or(swap));
      if (left < room.size) room = {left, "this process's control group (`memory.max`)"};
    }
    if (group.empty()) return room;
  }
}

}  // namespace clmux::common
