#pragma once

#include <type_traits>

#include "clmux/range.hpp"

namespace clmux {

enum class access_mode { read, write, read_write };
enum class target { device, host_task };

namespace access {
using mode = access_mode;
using clmux::target;
}  // namespace access

template <access_mode Mode, target Target>
struct mode_target_tag_t {
  explicit mode_target_tag_t() = default;
};
template <access_mode Mode>
using mode_tag_t = mode_target_tag_t<Mode, target::device>;

inline constexpr mode_tag_t<access_mode::read> read_only{};
inline constexpr mode_tag_t<access_mode::write> write_only{};
inline constexpr mode_tag_t<access_mode::read_write> read_write{};
inline constexpr mode_target_tag_t<access_mode::read, target::host_task> read_only_host_task{};
inline constexpr mode_target_tag_t<access_mode::write, target::host_task> write_only_host_task{};
inline constexpr mode_target_tag_t<access_mode::read_write, target::host_task> read_write_host_task{};

namespace detail {

template <typename T>
inline constexpr access_mode default_mode = std::is_const_v<T> ? access_mode::read : access_mode::read_write;

/// A box of elements within a buffer, padded to three dimensions.
struct box {
  std::size_t element_size;
  triple extent;
  triple size;
  triple offset;
};

template <typename T, int Dimensions>
box make_box(const range<Dimensions>& extent, const range<Dimensions>& size, const id<Dimensions>& offset) {
  return {sizeof(T), padded(extent, 1), padded(size, 1), padded(offset, 0)};
}

}  // namespace detail

template <typename T, int Dimensions = 1, access_mode Mode = detail::default_mode<T>, target Target = target::device>
class accessor;

template <typename T, int Dimensions = 1, access_mode Mode = detail::default_mode<T>>
class host_accessor;

}  // namespace clmux
