#include "client/icd/commands/area.hpp"

#include <cstring>

namespace clmux::icd {

bool overlap(const area& first, const area& second, const extent& size) {
  const std::size_t count = first.data && first.data == second.data ? size.rows * size.slices : 0;
  for (std::size_t one = 0, other = 0; one < count && other < count;) {
    const std::size_t here = first.row(size, one);
    const std::size_t there = second.row(size, other);
    if (std::max(here, there) - std::min(here, there) < size.width) return true;
    ++(here < there ? one : other);
  }
  return false;
}

void copy_rows(const area& from, const area& to, const extent& size) {
  const auto start_of = [](const area& end) { return end.data ? end.data->known_host_data() : end.host; };
  const std::byte* source = start_of(from);
  std::byte* target = start_of(to);
  for (std::size_t index = 0; index < size.rows * size.slices; ++index) {
    const std::byte* const there = source + from.row(size, index);
    std::byte* const here = target + to.row(size, index);
    if (to.may_be_const && std::memcmp(here, there, size.width) == 0) continue;
    // A program may write a buffer from its own mapping.
    std::memmove(here, there, size.width);
  }
}

}  // namespace clmux::icd
