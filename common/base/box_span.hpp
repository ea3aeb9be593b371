#pragma once

#include <cstdint>
#include <limits>

namespace clmux::common {

/// The bytes from the first of a box to just past its last, or more than any memory has. The box is not empty.
constexpr std::uint64_t box_span(std::uint64_t width, std::uint64_t rows, std::uint64_t slices, std::uint64_t row_pitch,
                                 std::uint64_t slice_pitch) {
  std::uint64_t down = 0;
  std::uint64_t across = 0;
  const bool overflows = __builtin_mul_overflow(rows - 1, row_pitch, &down) ||
                         __builtin_mul_overflow(slices - 1, slice_pitch, &across) ||
                         __builtin_add_overflow(width, down, &width) || __builtin_add_overflow(width, across, &width);
  return overflows ? std::numeric_limits<std::uint64_t>::max() : width;
}

/// Whether OpenCL takes these pitches for a box of that width and height.
constexpr bool are_pitches(std::uint64_t width, std::uint64_t rows, std::uint64_t row_pitch,
                           std::uint64_t slice_pitch) {
  return width != 0 && row_pitch >= width && slice_pitch % row_pitch == 0 && slice_pitch / row_pitch >= rows;
}

}  // namespace clmux::common
