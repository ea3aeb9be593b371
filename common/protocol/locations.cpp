#include "common/protocol/locations.hpp"

#include <algorithm>
#include <limits>

#include "common/base/text.hpp"

namespace clmux::common {

const v1::Location* find_location(const v1::Device& device, std::uint64_t id) {
  const auto found = std::ranges::find(device.locations(), id, &v1::Location::id);
  return found != device.locations().end() ? &*found : nullptr;
}

std::string location_text(const v1::Device& device, std::uint64_t id) {
  const v1::Location* configured = find_location(device, id);
  return fmt::format("location {}{}", id, configured != nullptr ? " (" + printable(configured->name()) + ")" : "");
}

std::string locations_text(const v1::Device& device) {
  std::string text;
  for (const v1::Location& location : device.locations()) {
    text += fmt::format("{}{} ({}, {})", text.empty() ? "" : ", ", location.id(), printable(location.name()),
                        size_text(location.size()));
  }
  return text;
}

result<> check_location(const v1::Device& device, std::uint64_t id) {
  const bool any = device.locations().empty();
  if (any ? id <= std::numeric_limits<std::int32_t>::max() : find_location(device, id) != nullptr) return {};
  return fail(error_code::invalid, "'{}' has no buffer_location {}: choose among {}", printable(device.name()),
              static_cast<std::int64_t>(id), any ? "the indices of its memories" : locations_text(device));
}

}  // namespace clmux::common
