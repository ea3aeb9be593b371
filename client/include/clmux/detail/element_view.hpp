#pragma once

#include <cstddef>
#include <iterator>
#include <type_traits>

#include "clmux/range.hpp"

namespace clmux::detail {

/// Walks a box of a buffer, last dimension first.
template <typename T, int Dimensions>
class box_iterator {
 public:
  using iterator_category = std::random_access_iterator_tag;
  using value_type = std::remove_const_t<T>;
  using difference_type = std::ptrdiff_t;
  using pointer = T*;
  using reference = T&;

  box_iterator() = default;
  box_iterator(T* corner, range<Dimensions> extent, range<Dimensions> size, difference_type position)
      : m_corner{corner}, m_extent{extent}, m_size{size}, m_position{position} {}

  T& operator*() const {
    auto rest = static_cast<std::size_t>(m_position);
    std::size_t index = 0;
    std::size_t stride = 1;
    for (int d = Dimensions - 1; d > 0; --d) {
      index += rest % m_size[d] * stride;
      rest /= m_size[d];
      stride *= m_extent[d];
    }
    return m_corner[index + rest * stride];
  }
  T* operator->() const { return &**this; }
  T& operator[](difference_type step) const { return *(*this + step); }

  box_iterator& operator+=(difference_type step) {
    m_position += step;
    return *this;
  }
  box_iterator& operator-=(difference_type step) { return *this += -step; }
  box_iterator& operator++() { return *this += 1; }
  box_iterator& operator--() { return *this -= 1; }
  box_iterator operator++(int) { return ++*this - 1; }
  box_iterator operator--(int) { return --*this + 1; }

  friend box_iterator operator+(box_iterator at, difference_type step) { return at += step; }
  friend box_iterator operator+(difference_type step, box_iterator at) { return at += step; }
  friend box_iterator operator-(box_iterator at, difference_type step) { return at -= step; }
  friend difference_type operator-(const box_iterator& a, const box_iterator& b) { return a.m_position - b.m_position; }
  friend bool operator==(const box_iterator& a, const box_iterator& b) { return a - b == 0; }
  friend bool operator!=(const box_iterator& a, const box_iterator& b) { return a - b != 0; }
  friend bool operator<(const box_iterator& a, const box_iterator& b) { return a - b < 0; }
  friend bool operator>(const box_iterator& a, const box_iterator& b) { return a - b > 0; }
  friend bool operator<=(const box_iterator& a, const box_iterator& b) { return a - b <= 0; }
  friend bool operator>=(const box_iterator& a, const box_iterator& b) { return a - b >= 0; }

 private:
  T* m_corner = nullptr;
  range<Dimensions> m_extent;
  range<Dimensions> m_size;
  difference_type m_position = 0;
};

/// What `view[i]` gives in several dimensions: the elements with that leading index.
template <typename T, int Remaining>
struct slice {
  T* first;
  std::size_t row_length;

  decltype(auto) operator[](std::size_t index) const {
    if constexpr (Remaining == 1) {
      return first[index];
    } else {
      return slice<T, 1>{first + index * row_length, row_length};
    }
  }
};

/// How host code reaches an accessor's elements. Indices count from the accessor's offset.
template <typename T, int Dimensions>
class element_view {
  template <typename U>
  using walker = std::conditional_t<Dimensions == 1, U*, box_iterator<U, Dimensions>>;

 public:
  using value_type = T;
  using reference = T&;
  using const_reference = const T&;
  using iterator = walker<T>;
  using const_iterator = walker<const T>;
  using reverse_iterator = std::reverse_iterator<iterator>;
  using const_reverse_iterator = std::reverse_iterator<const_iterator>;
  using difference_type = std::ptrdiff_t;
  using size_type = std::size_t;

  [[nodiscard]] range<Dimensions> get_range() const { return m_size; }
  [[nodiscard]] id<Dimensions> get_offset() const { return m_offset; }
  [[nodiscard]] size_type size() const noexcept { return m_size.size(); }
  [[nodiscard]] size_type byte_size() const noexcept { return size() * sizeof(T); }
  [[nodiscard]] bool empty() const noexcept { return size() == 0; }
  /// The buffer's first element, whatever the accessor's offset.
  [[nodiscard]] T* get_pointer() const noexcept { return m_data; }

  T& operator[](const id<Dimensions>& index) const { return m_data[linear(index + m_offset)]; }

  template <typename Index, std::enable_if_t<std::is_integral_v<Index> || std::is_enum_v<Index>, int> = 0>
  decltype(auto) operator[](Index leading) const {
    id<Dimensions> index;
    index[0] = static_cast<std::size_t>(leading);
    if constexpr (Dimensions == 1) {
      return (*this)[index];
    } else {
      return slice<T, Dimensions - 1>{&(*this)[index], m_extent[Dimensions - 1]};
    }
  }

  [[nodiscard]] iterator begin() const noexcept { return walk<T>(0); }
  [[nodiscard]] iterator end() const noexcept { return walk<T>(size()); }
  [[nodiscard]] const_iterator cbegin() const noexcept { return walk<const T>(0); }
  [[nodiscard]] const_iterator cend() const noexcept { return walk<const T>(size()); }
  [[nodiscard]] reverse_iterator rbegin() const noexcept { return reverse_iterator{end()}; }
  [[nodiscard]] reverse_iterator rend() const noexcept { return reverse_iterator{begin()}; }
  [[nodiscard]] const_reverse_iterator crbegin() const noexcept { return const_reverse_iterator{cend()}; }
  [[nodiscard]] const_reverse_iterator crend() const noexcept { return const_reverse_iterator{cbegin()}; }

 protected:
  element_view() = default;
  element_view(void* data, range<Dimensions> extent, range<Dimensions> size, id<Dimensions> offset)
      : m_data{static_cast<T*>(data)}, m_extent{extent}, m_size{size}, m_offset{offset} {}
  template <typename U>
  explicit element_view(const element_view<U, Dimensions>& other)
      : m_data{other.m_data}, m_extent{other.m_extent}, m_size{other.m_size}, m_offset{other.m_offset} {}

 private:
  template <typename, int>
  friend class element_view;

  [[nodiscard]] std::size_t linear(const id<Dimensions>& index) const {
    std::size_t position = index[0];
    for (int d = 1; d < Dimensions; ++d) position = position * m_extent[d] + index[d];
    return position;
  }

  template <typename U>
  [[nodiscard]] walker<U> walk(std::size_t position) const {
    U* corner = empty() ? m_data : m_data + linear(m_offset);
    if constexpr (Dimensions == 1) {
      return corner + position;
    } else {
      return {corner, m_extent, m_size, static_cast<difference_type>(position)};
    }
  }

  T* m_data = nullptr;
  range<Dimensions> m_extent;
  range<Dimensions> m_size;
  id<Dimensions> m_offset;
};

}  // namespace clmux::detail
