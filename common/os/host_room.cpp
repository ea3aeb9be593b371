#include "common/os/host_room.hpp"

#include <algorithm>
#include <fstream>
#include <limits>
#include <string>

#include "common/os/standard_numbers.hpp"

namespace clmux::common {
namespace {

namespace fs = std::filesystem;

/// The number that follows `key` at the start of a line; with no key, the file's first.
std::optional<std::uint64_t> number_in(const fs::path& path, std::string_view key = {}) {
  std::ifstream file = above_standard_numbers([&] { return std::ifstream{path}; });
  for (std::string word; !key.empty() && file >> word && word != key;)
    file.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  std::uint64_t number = 0;
  return file >> number ? std::optional{number} : std::nullopt;
}

/// The control group that limits this process's memory.
struct memory_group {
  bool is_v1 = false;
  fs::path name;
};

memory_group own_memory_group(const fs::path& root) {
  memory_group found;
  std::ifstream file = above_standard_numbers([&] { return std::ifstream{root / "proc/self/cgroup"}; });
  std::string number;
  std::string controllers;
  std::string name;
  while (std::getline(file, number, ':') && std::getline(file, controllers, ':') && std::getline(file, name)) {
    // A node may have both versions, and then a controller that v1 has is missing from v2.
    if (("," + controllers + ",").find(",memory,") != std::string::npos) return {true, fs::path{name}.relative_path()};
    if (controllers.empty()) found.name = fs::path{name}.relative_path();
  }
  return found;
}

/// The rest of what a group is charged is cache, which the kernel can drop.
std::uint64_t held_by(const fs::path& files, std::string_view anonymous, std::string_view shared) {
  return number_in(files / "memory.stat", anonymous).value_or(0) + number_in(files / "memory.stat", shared).value_or(0);
}

std::uint64_t left_of(std::uint64_t limit, std::uint64_t used) { return limit - std::min(used, limit); }

std::optional<host_room> room_in_v2(const fs::path& files, std::uint64_t swap) {
  const std::optional<std::uint64_t> limit = number_in(files / "memory.max");
  if (!limit) return std::nullopt;
  return host_room{left_of(*limit, held_by(files, "anon", "shmem")) +
                       std::min(swap, number_in(files / "memory.swap.max").value_or(swap)),
                   "this process's control group (`memory.max`)"};
}

std::optional<host_room> room_in_v1(const fs::path& files, std::uint64_t swap) {
  const std::optional<std::uint64_t> limit = number_in(files / "memory.limit_in_bytes");
  if (!limit) return std::nullopt;
  const std::uint64_t held = held_by(files, "total_rss", "total_shmem");
  std::uint64_t left = left_of(*limit, held) + swap;
  // This one bounds memory and swap together.
  if (const std::optional<std::uint64_t> both = number_in(files / "memory.memsw.limit_in_bytes"))
    left = std::min(left, left_of(*both, held + number_in(files / "memory.stat", "total_swap").value_or(0)));
  return host_room{left, "this process's control group (`memory.limit_in_bytes`)"};
}

}  // namespace

std::optional<host_room> available_host_memory(const fs::path& root) {
  constexpr std::uint64_t kibibyte = 1024;
  const std::optional<std::uint64_t> free = number_in(root / "proc/meminfo", "MemAvailable:");
  if (!free) return std::nullopt;
  const std::uint64_t swap = number_in(root / "proc/meminfo", "SwapFree:").value_or(0) * kibibyte;
  host_room room{*free * kibibyte + swap, "the host"};

  const memory_group own = own_memory_group(root);
  for (fs::path group = own.name;; group = group.parent_path()) {
    const std::optional<host_room> left = own.is_v1 ? room_in_v1(root / "sys/fs/cgroup/memory" / group, swap)
                                                    : room_in_v2(root / "sys/fs/cgroup" / group, swap);
    if (left && left->size < room.size) room = *left;
    if (group.empty()) return room;
  }
}

}  // namespace clmux::common
