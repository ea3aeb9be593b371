#pragma once

// How a kernel of an edited module is launched.

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace clmux::server::ptx {

/// What NVIDIA's OpenCL driver puts in `%envreg0` to `%envreg9`, in that order. CUDA has no way to set those.
struct range_values {
  /// Of this launch's first group. It is 0 unless a range is cut into several launches.
  std::array<std::uint32_t, 3> first_group{};
  /// The global id of this launch's first item.
  std::array<std::uint32_t, 3> first_item{};
  /// Of the whole range.
  std::array<std::uint32_t, 3> groups{};
  std::uint32_t dimensions = 0;
};

/// Of the launch's dynamic shared memory, and the most that any type needs.
inline constexpr std::size_t local_alignment = 128;

struct parameter {
  enum class kind {
    value,
    /// A 64-bit address of global memory.
    pointer,
    /// A 64-bit offset into the launch's dynamic shared memory.
    local,
    /// An image or a sampler that the kernel never uses. It is passed as any 64 bits.
    unused
  };

  kind what = kind::value;
  /// Of a value.
  std::size_t size = 0;
  /// Of what a `local` points to.
  std::size_t alignment = 1;

  bool operator==(const parameter&) const = default;
};

struct kernel_abi {
  std::vector<parameter> parameters;
  /// Whether a `range_values` follows those.
  bool takes_range = false;
};

}  // namespace clmux::server::ptx
