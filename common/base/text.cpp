#include "common/base/text.hpp"

#include <pwd.h>

#include <array>

#include <fmt/compile.h>

namespace clmux::common {

std::string printable(std::string_view text) {
  // Compiled here, or it would reach the older fmt inside Debian 12's libspdlog, which aborts on broken UTF-8.
  // Not into a string, in which fmt 9.1 leaves no room for the escapes.
  fmt::memory_buffer quoted;
  fmt::format_to(fmt::appender{quoted}, FMT_COMPILE("{:?}"), text);
  return {quoted.begin() + 1, quoted.end() - 1};
}

std::string size_text(std::uint64_t bytes) {
  constexpr std::array units{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto amount = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; amount >= 1024; ++unit) amount /= 1024;
  return fmt::format("{:.4g} {}", amount, units.at(unit));
}

std::string user_text(std::uint32_t uid) {
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> strings{};
  ::getpwuid_r(uid, &entry, strings.data(), strings.size(), &found);
  return found != nullptr ? found->pw_name : std::to_string(uid);
}

std::string time_text(std::chrono::nanoseconds time) {
  return fmt::format("{:g} s", std::chrono::duration<double>{time}.count());
}

}  // namespace clmux::common
