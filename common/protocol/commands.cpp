#include "common/protocol/commands.hpp"

#include <algorithm>
#include <limits>

namespace clmux::wire {

void launch::set(std::size_t index, argument given, std::string_view bytes) {
  bytes = bytes.substr(0, std::numeric_limits<std::uint16_t>::max());
  const argument old = arguments[index];
  given.data_size = static_cast<std::uint16_t>(bytes.size());
  given.data_offset = old.data_offset;
  if (given.data_size == old.data_size) {
    std::ranges::copy(bytes, data.begin() + given.data_offset);
    arguments[index] = given;
    return;
  }
  if (old.data_size != 0) {
    data.erase(data.begin() + old.data_offset, data.begin() + old.data_offset + old.data_size);
    for (argument& other : arguments) other.data_offset -= other.data_offset > old.data_offset ? old.data_size : 0U;
  }
  given.data_offset = bytes.empty() ? 0 : static_cast<std::uint32_t>(data.size());
  data.insert(data.end(), bytes.begin(), bytes.end());
  arguments[index] = given;
}

}  // namespace clmux::wire
