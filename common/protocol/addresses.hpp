#pragma once

// The address ranges for segments that a client and its worker map at the same address.

#include <array>
#include <cstdint>

namespace clmux::common {

struct address_zone {
  std::uint64_t start;
  std::uint64_t end;

  [[nodiscard]] constexpr bool holds(std::uint64_t address, std::uint64_t size) const {
    return address >= start && address <= end && size <= end - address;
  }
};

/// Linux maps nothing in these ranges unless asked to. The second is for processes that lack the first, as under
/// ThreadSanitizer or with 39-bit addresses.
inline constexpr std::array address_zones{address_zone{0x3000'0000'0000, 0x5000'0000'0000},
                                          address_zone{0x10'0000'0000, 0x40'0000'0000}};

/// Such a segment starts at a multiple of this, since CUDA reserves no other addresses on request.
inline constexpr std::uint64_t address_step = std::uint64_t{32} << 20;
/// So much stays unmapped on each side of it, so that an overrun faults.
inline constexpr std::uint64_t address_gap = std::uint64_t{2} << 20;

}  // namespace clmux::common
