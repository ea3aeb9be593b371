#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "common/base/result.hpp"

namespace clmux::supervisor {

/// Sizes are in bytes, and times in milliseconds. A level is "low", "normal" or "high", from 1.
enum class measure { count, size, time, level };

/// The values that a setting can have.
struct quantity {
  measure kind = measure::count;
  std::uint64_t least = 1;
  std::uint64_t most = 0;
  /// Whether it can be "off", which is 0.
  bool optional = false;
};

inline constexpr quantity any_size{measure::size, 1, std::uint64_t{1} << 60};
inline constexpr quantity any_level{measure::level, 1, 3};
inline constexpr quantity any_time{measure::time, 1, std::uint64_t{100'000} * 3'600'000};

/// Reads text such as "1.5 GiB". An error's message is what the text must be, such as "at least 1 B".
common::result<std::uint64_t> parse_quantity(std::string_view text, const quantity& allowed);

/// In the largest unit that fits exactly.
std::string quantity_text(std::uint64_t amount, const quantity& allowed);

}  // namespace clmux::supervisor
