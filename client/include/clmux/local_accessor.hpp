#pragma once

#include <cstddef>
#include <type_traits>

#include "clmux/property.hpp"
#include "clmux/range.hpp"

namespace clmux {
namespace detail {

template <int Dimensions>
struct local_accessor_impl {
  range<Dimensions> extent;
  property_list properties;

  friend const property_list& properties_of(const local_accessor_impl& subject) { return subject.properties; }
};

}  // namespace detail

/// Memory that each work-group has to itself: the argument for a `__local` pointer.
template <typename T, int Dimensions = 1>
class local_accessor : public detail::handle_with_properties<const detail::local_accessor_impl<Dimensions>> {
  using shared = const detail::local_accessor_impl<Dimensions>;
  using base = detail::handle_with_properties<shared>;

 public:
  using value_type = T;
  using reference = value_type&;
  using const_reference = const value_type&;
  using size_type = std::size_t;

  local_accessor() : base{std::make_shared<shared>()} {}
  local_accessor(range<Dimensions> extent, handler& /*group*/, const property_list& properties = {})
      : base{std::make_shared<shared>(shared{extent, properties})} {}

  template <typename U, std::enable_if_t<std::is_same_v<T, const U> && !std::is_const_v<U>, int> = 0>
  local_accessor(const local_accessor<U, Dimensions>& other) : base{impl_of(other)} {}

  [[nodiscard]] range<Dimensions> get_range() const { return this->impl().extent; }
  [[nodiscard]] std::size_t size() const noexcept { return get_range().size(); }
  [[nodiscard]] std::size_t byte_size() const noexcept { return size() * sizeof(T); }
  [[nodiscard]] bool empty() const noexcept { return size() == 0; }
};

}  // namespace clmux

template <typename T, int Dimensions>
struct std::hash<clmux::local_accessor<T, Dimensions>> : clmux::detail::handle_hash {};
