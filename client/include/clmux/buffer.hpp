#pragma once

#include <algorithm>
#include <iterator>
#include <memory>
#include <type_traits>
#include <vector>

#include "clmux/detail/buffer_base.hpp"

namespace clmux {

template <typename T>
using buffer_allocator = std::allocator<T>;

namespace detail {
template <typename Allocator>
using if_allocator = decltype(std::declval<Allocator&>().allocate(1), nullptr);
}

/// Data that commands reach through accessors. Its memory is shared with the daemon, so `Allocator` is never called.
template <typename T, int Dimensions = 1, typename Allocator = buffer_allocator<std::remove_const_t<T>>>
class buffer : public detail::shaped_buffer<std::remove_const_t<T>, Dimensions> {
  using element = std::remove_const_t<T>;
  using base = detail::shaped_buffer<element, Dimensions>;
  using shape = range<Dimensions>;
  static_assert(std::is_trivially_copyable_v<element>, "a buffer's elements are copied as bytes");

  template <typename U>
  using if_element = std::enable_if_t<std::is_same_v<std::remove_const_t<std::remove_extent_t<U>>, element>, int>;
  template <typename Container>
  using if_container = if_element<std::remove_pointer_t<decltype(std::data(std::declval<Container&>()))>>;
  template <typename Iterator>
  using if_iterator = typename std::iterator_traits<Iterator>::iterator_category*;
  /// `std::vector<bool>` keeps no array of its elements.
  struct whole_bool {
    whole_bool(bool given) : value{given} {}
    bool value;
  };
  using copied_elements = std::vector<std::conditional_t<std::is_same_v<element, bool>, whole_bool, element>>;

 public:
  using value_type = T;
  using reference = value_type&;
  using const_reference = const value_type&;
  using allocator_type = Allocator;

  buffer(const shape& extent, const property_list& properties = {})
      : base{extent, detail::buffer_origin{}, properties} {}

  /// The last copy's destructor waits for the commands that use it, and writes back to `data` unless that is const.
  template <typename U, if_element<U> = 0>
  buffer(U* data, const shape& extent, const property_list& properties = {})
      : base{extent, borrowing(data, extent.size()), properties} {}

  template <typename Container, if_container<Container> = 0>
  buffer(Container& container, const property_list& properties = {})
      : buffer{std::data(container), shape{std::size(container)}, properties} {}

  /// Writes back only if the program still holds `data`.
  template <typename U, if_element<U> = 0>
  buffer(const std::shared_ptr<U>& data, const shape& extent, const property_list& properties = {})
      : base{extent, sharing(data, extent.size()), properties} {}

  template <typename U, typename Deleter, if_element<U> = 0>
  buffer(std::unique_ptr<U, Deleter>&& data, const shape& extent, const property_list& properties = {})
      : buffer{std::shared_ptr<U>{std::move(data)}, extent, properties} {}

  /// Copies the elements, and writes nothing back.
  template <typename Iterator, if_iterator<Iterator> = nullptr>
  buffer(Iterator first, Iterator last, const property_list& properties = {})
      : buffer{std::make_shared<copied_elements>(first, last), properties, detail::from_impl{}} {}

  buffer(const shape& extent, const Allocator& /*ignored*/, const property_list& properties = {})
      : buffer{extent, properties} {}
  template <typename U, if_element<U> = 0>
  buffer(U* data, const shape& extent, const Allocator& /*ignored*/, const property_list& properties = {})
      : buffer{data, extent, properties} {}
  template <typename Container, if_container<Container> = 0>
  buffer(Container& container, const Allocator& /*ignored*/, const property_list& properties = {})
      : buffer{container, properties} {}
  template <typename U, if_element<U> = 0>
  buffer(const std::shared_ptr<U>& data, const shape& extent, const Allocator& /*ignored*/,
         const property_list& properties = {})
      : buffer{data, extent, properties} {}
  template <typename Iterator, if_iterator<Iterator> = nullptr>
  buffer(Iterator first, Iterator last, const Allocator& /*ignored*/, const property_list& properties = {})
      : buffer{first, last, properties} {}

  /// A sub-buffer: a contiguous part of a buffer that is not one itself.
  buffer(buffer& parent, const id<Dimensions>& offset, const shape& extent) : base{parent, offset, extent} {}

  [[nodiscard]] Allocator get_allocator() const { return {}; }

  template <access_mode Mode = detail::default_mode<T>, target Target = target::device>
  accessor<T, Dimensions, Mode, Target> get_access(handler& group) {
    return {*this, group};
  }
  template <access_mode Mode = detail::default_mode<T>, target Target = target::device>
  accessor<T, Dimensions, Mode, Target> get_access(handler& group, shape part, id<Dimensions> offset = {}) {
    return {*this, group, part, offset};
  }
  template <typename... Args>
  auto get_access(Args&&... args) {
    return accessor{*this, std::forward<Args>(args)...};
  }
  template <typename... Args>
  auto get_host_access(Args&&... args) {
    return host_accessor{*this, std::forward<Args>(args)...};
  }

  void set_final_data(std::nullptr_t = nullptr) { this->set_final_writer({}); }

  template <typename U, if_element<U> = 0>
  void set_final_data(const std::weak_ptr<U>& destination) {
    this->set_final_writer([destination, count = this->size()](const void* contents) {
      if (const auto held = destination.lock()) writer_to(held.get(), count)(contents);
    });
  }

  template <typename U, if_element<U> = 0>
  void set_final_data(const std::shared_ptr<U>& destination) {
    set_final_data(std::weak_ptr<U>{destination});
  }

  template <typename OutputIterator, if_iterator<OutputIterator> = nullptr>
  void set_final_data(OutputIterator destination) {
    this->set_final_writer(writer_to(destination, this->size()));
  }

  /// The same bytes in another type or shape. Throws `errc::invalid` if their number would differ.
  template <typename U, int NewDimensions>
  buffer<U, NewDimensions> reinterpret(range<NewDimensions> extent) const {
    return {detail::from_impl{}, *this, extent};
  }

  template <typename U, int NewDimensions = Dimensions>
  buffer<U, NewDimensions> reinterpret() const {
    if constexpr (NewDimensions == 1) {
      return reinterpret<U, 1>(range<1>{this->byte_size() / sizeof(U)});
    } else {
      static_assert(NewDimensions == Dimensions && sizeof(U) == sizeof(T), "give the new range");
      return reinterpret<U, NewDimensions>(this->get_range());
    }
  }

 private:
  template <typename, int, typename>
  friend class buffer;
  friend class detail::published_buffer;

  buffer(detail::from_impl, const detail::buffer_base& same, const shape& extent) : base{same, extent} {}

  buffer(const std::shared_ptr<copied_elements>& copy, const property_list& properties, detail::from_impl)
      : base{shape{copy->size()}, detail::buffer_origin{copy->data(), copy, false, {}}, properties} {}

  template <typename OutputIterator>
  static detail::final_writer writer_to(OutputIterator destination, std::size_t count) {
    if constexpr (std::is_pointer_v<OutputIterator>) {
      if (destination == nullptr) return {};
    }
    return [destination, count](const void* contents) {
      std::copy_n(static_cast<const element*>(contents), count, destination);
    };
  }

  template <typename U>
  static detail::buffer_origin borrowing(U* data, [[maybe_unused]] std::size_t count) {
    detail::buffer_origin origin{data, nullptr, true, {}};
    if constexpr (!std::is_const_v<U> && !std::is_const_v<T>) origin.write_back = writer_to(data, count);
    return origin;
  }

  template <typename U>
  static detail::buffer_origin sharing(const std::shared_ptr<U>& data, std::size_t count) {
    detail::buffer_origin origin = borrowing(data.get(), count);
    origin.owner = data;
    return origin;
  }
};

template <typename Iterator, typename T = typename std::iterator_traits<Iterator>::value_type>
buffer(Iterator, Iterator, const property_list& = {}) -> buffer<T, 1>;
template <typename T, int Dimensions>
buffer(const T*, const range<Dimensions>&, const property_list& = {}) -> buffer<T, Dimensions>;
template <typename Container, typename = decltype(std::data(std::declval<Container&>()))>
buffer(Container&, const property_list& = {}) -> buffer<typename Container::value_type, 1>;

template <typename Iterator, typename Allocator, typename T = typename std::iterator_traits<Iterator>::value_type,
          detail::if_allocator<Allocator> = nullptr>
buffer(Iterator, Iterator, Allocator, const property_list& = {}) -> buffer<T, 1, Allocator>;
template <typename T, int Dimensions, typename Allocator, detail::if_allocator<Allocator> = nullptr>
buffer(const T*, const range<Dimensions>&, Allocator, const property_list& = {}) -> buffer<T, Dimensions, Allocator>;
template <typename Container, typename Allocator, typename = decltype(std::data(std::declval<Container&>())),
          detail::if_allocator<Allocator> = nullptr>
buffer(Container&, Allocator, const property_list& = {}) -> buffer<typename Container::value_type, 1, Allocator>;

template <typename T, int Dimensions, typename Allocator>
struct is_property_of<property::buffer::buffer_location, buffer<T, Dimensions, Allocator>> : std::true_type {};
template <typename T, int Dimensions, typename Allocator>
struct is_property_of<property::buffer::mem_channel, buffer<T, Dimensions, Allocator>> : std::true_type {};

}  // namespace clmux

template <typename T, int Dimensions, typename Allocator>
struct std::hash<clmux::buffer<T, Dimensions, Allocator>> : clmux::detail::handle_hash {};
