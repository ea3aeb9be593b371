#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>
#include <vector>

#include "clmux/exception.hpp"

namespace clmux {
namespace detail {

/// Compiled programs hold these numbers, so they never change.
enum class property_kind : std::uint32_t {
  enable_profiling,
  in_order,
  no_init,
  buffer_location,
  mem_channel,
  no_cycle_check,
  assume_buffer_outlives_graph,
  updatable,
  priority_low,
  priority_normal,
  priority_high
};

/// A property is its kind and one number.
struct stored_property {
  property_kind kind;
  std::uint64_t value;
};

template <property_kind Kind>
struct property_base : stored_property {
  static constexpr property_kind own_kind = Kind;
  constexpr explicit property_base(std::uint64_t number) : stored_property{Kind, number} {}
};

}  // namespace detail

namespace property {
namespace queue {

struct enable_profiling : detail::property_base<detail::property_kind::enable_profiling> {
  constexpr enable_profiling() : property_base{0} {}
};

struct in_order : detail::property_base<detail::property_kind::in_order> {
  constexpr in_order() : property_base{0} {}
};

// A queue's kernels run at this priority, or at the process's `priority` limit if that is lower.

struct priority_low : detail::property_base<detail::property_kind::priority_low> {
  constexpr priority_low() : property_base{0} {}
};

struct priority_normal : detail::property_base<detail::property_kind::priority_normal> {
  constexpr priority_normal() : property_base{0} {}
};

struct priority_high : detail::property_base<detail::property_kind::priority_high> {
  constexpr priority_high() : property_base{0} {}
};

}  // namespace queue

namespace buffer {

/// Which of a board's memories holds the data. For a buffer, an accessor or `malloc_device`.
struct buffer_location : detail::property_base<detail::property_kind::buffer_location> {
  constexpr explicit buffer_location(std::int64_t location = 0) : property_base{static_cast<std::uint64_t>(location)} {}
  [[nodiscard]] constexpr int get_buffer_location() const { return static_cast<int>(value); }

  friend constexpr bool operator==(const buffer_location& left, const buffer_location& right) {
    return left.value == right.value;
  }
  friend constexpr bool operator!=(const buffer_location& left, const buffer_location& right) {
    return !(left == right);
  }
};

/// Which bank of its memory should hold the data: a hint. For a buffer, an accessor or `malloc_device`.
struct mem_channel : detail::property_base<detail::property_kind::mem_channel> {
  constexpr explicit mem_channel(std::uint32_t channel = 0) : property_base{channel} {}
  [[nodiscard]] constexpr std::uint32_t get_channel() const { return static_cast<std::uint32_t>(value); }
};

}  // namespace buffer

namespace usm {
using buffer::buffer_location;
}

namespace graph {

/// For a modifiable graph: a cycle is found only by `finalize`.
struct no_cycle_check : detail::property_base<detail::property_kind::no_cycle_check> {
  constexpr no_cycle_check() : property_base{0} {}
};

/// For a modifiable graph: without it, no command may use a buffer.
struct assume_buffer_outlives_graph : detail::property_base<detail::property_kind::assume_buffer_outlives_graph> {
  constexpr assume_buffer_outlives_graph() : property_base{0} {}
};

/// For `finalize`: without it, the graph cannot be updated.
struct updatable : detail::property_base<detail::property_kind::updatable> {
  constexpr updatable() : property_base{0} {}
};

}  // namespace graph

struct no_init : detail::property_base<detail::property_kind::no_init> {
  constexpr no_init() : property_base{0} {}
};

}  // namespace property

inline constexpr property::no_init no_init;

template <int Location>
inline constexpr property::buffer::buffer_location buffer_location{Location};

template <typename T>
struct is_property : std::is_base_of<detail::stored_property, T> {};
template <typename T>
inline constexpr bool is_property_v = is_property<T>::value;

/// Whether objects of that class take the property.
template <typename Property, typename Object>
struct is_property_of : std::false_type {};
template <typename Property, typename Object>
inline constexpr bool is_property_of_v = is_property_of<Property, Object>::value;

template <>
struct is_property_of<property::queue::enable_profiling, queue> : std::true_type {};
template <>
struct is_property_of<property::queue::in_order, queue> : std::true_type {};
template <>
struct is_property_of<property::queue::priority_low, queue> : std::true_type {};
template <>
struct is_property_of<property::queue::priority_normal, queue> : std::true_type {};
template <>
struct is_property_of<property::queue::priority_high, queue> : std::true_type {};

class property_list {
 public:
  template <typename... Properties, std::enable_if_t<(is_property_v<Properties> && ...), int> = 0>
  property_list(Properties... properties) : m_properties{static_cast<detail::stored_property>(properties)...} {}

  template <typename Property>
  [[nodiscard]] bool has_property() const noexcept {
    return find(Property::own_kind) != m_properties.end();
  }

  template <typename Property>
  [[nodiscard]] Property get_property() const {
    const auto found = find(Property::own_kind);
    if (found == m_properties.end())
      throw exception{errc::invalid, "the object lacks this property: ask has_property first"};
    Property property;
    property.value = found->value;
    return property;
  }

 private:
  [[nodiscard]] std::vector<detail::stored_property>::const_iterator find(detail::property_kind kind) const {
    return std::find_if(m_properties.begin(), m_properties.end(),
                        [kind](const auto& held) { return held.kind == kind; });
  }

  std::vector<detail::stored_property> m_properties;
};

// The names that Intel's FPGA extensions gave to the same things.
namespace ext {
namespace oneapi {
using accessor_property_list = property_list;
namespace property {
namespace queue = clmux::property::queue;
}
}  // namespace oneapi
namespace intel {
using clmux::buffer_location;
namespace property {
using clmux::property::buffer::buffer_location;
}
namespace experimental::property {
namespace usm = clmux::property::usm;
}
}  // namespace intel
}  // namespace ext

namespace detail {

/// Gives a handle the property queries. The library defines `properties_of` for its `Impl`.
template <typename Impl>
class CLMUX_API handle_with_properties : public handle<Impl> {
 public:
  template <typename Property>
  [[nodiscard]] bool has_property() const noexcept {
    return properties_of(this->impl()).template has_property<Property>();
  }

  template <typename Property>
  [[nodiscard]] Property get_property() const {
    return properties_of(this->impl()).template get_property<Property>();
  }

 protected:
  using handle<Impl>::handle;
};

}  // namespace detail
}  // namespace clmux
