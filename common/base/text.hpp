#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

namespace clmux::common {

/// Users' text made safe for one line of a log or a terminal: control characters and broken UTF-8 become escapes.
std::string printable(std::string_view text);

/// A size as people read it, such as "1.5 GiB".
std::string size_text(std::uint64_t bytes);

/// The user's name; or the number, if the node knows none. Any thread.
std::string user_text(std::uint32_t uid);

/// A time as people read it, such as "1.5 s".
std::string time_text(std::chrono::nanoseconds time);

}  // namespace clmux::common
