#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <type_traits>

namespace clmux {
namespace detail {

/// What `range` and `id` share. The last dimension varies fastest.
template <typename Derived, int Dimensions>
class coordinates {
  static_assert(Dimensions >= 1 && Dimensions <= 3, "there are one to three dimensions");

 public:
  static constexpr int dimensions = Dimensions;

  template <int D = Dimensions, std::enable_if_t<D == 1, int> = 0>
  constexpr coordinates(std::size_t first) : m_values{first} {}
  template <int D = Dimensions, std::enable_if_t<D == 2, int> = 0>
  constexpr coordinates(std::size_t first, std::size_t second) : m_values{first, second} {}
  template <int D = Dimensions, std::enable_if_t<D == 3, int> = 0>
  constexpr coordinates(std::size_t first, std::size_t second, std::size_t third) : m_values{first, second, third} {}
  constexpr coordinates() = default;

  [[nodiscard]] constexpr std::size_t get(int dimension) const { return (*this)[dimension]; }
  constexpr std::size_t& operator[](int dimension) { return m_values[static_cast<std::size_t>(dimension)]; }
  constexpr std::size_t operator[](int dimension) const { return m_values[static_cast<std::size_t>(dimension)]; }

  friend bool operator==(const Derived& left, const Derived& right) { return left.m_values == right.m_values; }
  friend bool operator!=(const Derived& left, const Derived& right) { return left.m_values != right.m_values; }

  /// The other operand is of the same type, or an integer that applies to every dimension.
  template <typename Other>
  using if_operand = std::enable_if_t<std::is_integral_v<Other> || std::is_convertible_v<Other, Derived>, int>;

#define CLMUX_ELEMENTWISE(op)                                                       \
  template <typename Other, if_operand<Other> = 0>                                  \
  friend constexpr Derived& operator op##=(Derived& left, const Other& right) {     \
    for (int d = 0; d < Dimensions; ++d) left[d] op## = component(right, d);        \
    return left;                                                                    \
  }                                                                                 \
  template <typename Other, if_operand<Other> = 0>                                  \
  friend constexpr Derived operator op(Derived left, const Other& right) {          \
    return left op## = right;                                                       \
  }                                                                                 \
  template <typename Scalar, std::enable_if_t<std::is_integral_v<Scalar>, int> = 0> \
  friend constexpr Derived operator op(Scalar left, Derived right) {                \
    for (int d = 0; d < Dimensions; ++d) right[d] = component(left, d) op right[d]; \
    return right;                                                                   \
  }
  CLMUX_ELEMENTWISE(+)
  CLMUX_ELEMENTWISE(-)
  CLMUX_ELEMENTWISE(*)
  CLMUX_ELEMENTWISE(/)
  CLMUX_ELEMENTWISE(%)
#undef CLMUX_ELEMENTWISE

 private:
  template <typename Other>
  static constexpr std::size_t component(const Other& operand, [[maybe_unused]] int dimension) {
    if constexpr (std::is_integral_v<Other>) {
      return static_cast<std::size_t>(operand);
    } else {
      return operand[dimension];
    }
  }

  std::array<std::size_t, static_cast<std::size_t>(Dimensions)> m_values{};
};

/// Three values, with `padding` in the leading dimensions that the original lacks.
using triple = std::array<std::size_t, 3>;

template <typename Derived, int Dimensions>
constexpr triple padded(const coordinates<Derived, Dimensions>& values, std::size_t padding) {
  triple all{padding, padding, padding};
  for (int d = 0; d < Dimensions; ++d)
    all[static_cast<std::size_t>(3 - Dimensions) + static_cast<std::size_t>(d)] = values[d];
  return all;
}

}  // namespace detail

template <int Dimensions = 1>
class range : public detail::coordinates<range<Dimensions>, Dimensions> {
 public:
  using detail::coordinates<range, Dimensions>::coordinates;

  [[nodiscard]] constexpr std::size_t size() const {
    std::size_t product = 1;
    for (int d = 0; d < Dimensions; ++d) product *= (*this)[d];
    return product;
  }
};

range(std::size_t)->range<1>;
range(std::size_t, std::size_t)->range<2>;
range(std::size_t, std::size_t, std::size_t)->range<3>;

template <int Dimensions = 1>
class id : public detail::coordinates<id<Dimensions>, Dimensions> {
 public:
  using detail::coordinates<id, Dimensions>::coordinates;

  constexpr id(const range<Dimensions>& corner) {
    for (int d = 0; d < Dimensions; ++d) (*this)[d] = corner[d];
  }
};

id(std::size_t)->id<1>;
id(std::size_t, std::size_t)->id<2>;
id(std::size_t, std::size_t, std::size_t)->id<3>;

template <int Dimensions = 1>
class nd_range {
 public:
  static constexpr int dimensions = Dimensions;

  constexpr nd_range(range<Dimensions> global, range<Dimensions> local, id<Dimensions> offset = {})
      : m_global{global}, m_local{local}, m_offset{offset} {}

  [[nodiscard]] constexpr range<Dimensions> get_global_range() const { return m_global; }
  [[nodiscard]] constexpr range<Dimensions> get_local_range() const { return m_local; }
  [[nodiscard]] constexpr range<Dimensions> get_group_range() const { return m_global / m_local; }
  [[nodiscard]] constexpr id<Dimensions> get_offset() const { return m_offset; }

  friend bool operator==(const nd_range& left, const nd_range& right) {
    return left.m_global == right.m_global && left.m_local == right.m_local && left.m_offset == right.m_offset;
  }
  friend bool operator!=(const nd_range& left, const nd_range& right) { return !(left == right); }

 private:
  range<Dimensions> m_global;
  range<Dimensions> m_local;
  id<Dimensions> m_offset;
};

}  // namespace clmux
