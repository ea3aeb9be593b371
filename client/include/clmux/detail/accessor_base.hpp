#pragma once

#include <type_traits>

#include "clmux/detail/buffer_base.hpp"
#include "clmux/detail/element_view.hpp"

namespace clmux::detail {

struct accessor_impl;
CLMUX_API const property_list& properties_of(const accessor_impl& accessor);

/// Selects the constructor that waits until the host may use the data.
struct on_host {
  explicit on_host() = default;
};

/// The part of `accessor` and `host_accessor` that does not depend on the type of their elements.
class CLMUX_API accessor_base : public handle_with_properties<const accessor_impl> {
 protected:
  /// An accessor to nothing.
  accessor_base();
  /// With no `group`, a placeholder.
  accessor_base(const buffer_base& source, handler* group, access_mode mode, const box& part,
                const property_list& properties);
  accessor_base(const buffer_base& source, on_host, access_mode mode, const box& part, const property_list& properties);

  [[nodiscard]] void* host_data() const;
  [[nodiscard]] bool is_placeholder() const;
};

template <typename T, access_mode Mode>
using accessed = std::conditional_t<Mode == access_mode::read, const T, T>;

template <typename T, int Dimensions, access_mode Mode>
class typed_accessor : public accessor_base, public element_view<accessed<T, Mode>, Dimensions> {
  static_assert(!std::is_const_v<T> || Mode == access_mode::read, "const elements can only be read");
  using view = element_view<accessed<T, Mode>, Dimensions>;

 protected:
  using source_type = shaped_buffer<std::remove_const_t<T>, Dimensions>;

  typed_accessor() = default;

  template <typename Where>
  typed_accessor(const source_type& source, Where where, range<Dimensions> part, id<Dimensions> offset,
                 const property_list& properties)
      : accessor_base{source, where, Mode, make_box<T>(source.get_range(), part, offset), properties},
        view{host_data(), source.get_range(), part, offset} {}

  template <typename U, access_mode OtherMode>
  explicit typed_accessor(const typed_accessor<U, Dimensions, OtherMode>& other) : accessor_base{other}, view{other} {}
};

/// Whatever can read converts to a read-only accessor of the same elements.
template <typename T, access_mode Mode, typename U, access_mode OtherMode>
using if_weakens =
    std::enable_if_t<std::is_same_v<const T, const U> && Mode == access_mode::read && OtherMode != access_mode::write,
                     int>;

}  // namespace clmux::detail
