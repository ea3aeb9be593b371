#pragma once

#include <cstddef>

#include "clmux/property.hpp"
#include "clmux/range.hpp"

namespace clmux {

/// Memory that each work-group has to itself: the argument for a `__local` pointer.
template <typename T, int Dimensions = 1>
class local_accessor : public detail::handle<const range<Dimensions>> {
  using base = detail::handle<const range<Dimensions>>;

 public:
  using value_type = T;

  local_accessor() : base{std::make_shared<range<Dimensions>>()} {}
  local_accessor(range<Dimensions> extent, handler& /*group*/, const property_list& /*properties*/ = {})
      : base{std::make_shared<range<Dimensions>>(extent)} {}

  [[nodiscard]] range<Dimensions> get_range() const { return this->impl(); }
  [[nodiscard]] std::size_t size() const noexcept { return get_range().size(); }
  [[nodiscard]] std::size_t byte_size() const noexcept { return size() * sizeof(T); }
  [[nodiscard]] bool empty() const noexcept { return size() == 0; }
};

}  // namespace clmux

template <typename T, int Dimensions>
struct std::hash<clmux::local_accessor<T, Dimensions>> : clmux::detail::handle_hash {};
