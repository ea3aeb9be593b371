#pragma once

#include <functional>
#include <memory>

#include "clmux/access.hpp"
#include "clmux/property.hpp"

namespace clmux::detail {

class buffer_impl;
class published_buffer;
CLMUX_API const property_list& properties_of(const buffer_impl& buffer);

/// Receives a buffer's final contents, on the thread that drops its last copy.
using final_writer = std::function<void(const void* contents)>;

/// What a buffer is made from.
struct buffer_origin {
  /// Its first contents, or null. They are read at the buffer's first use.
  const void* contents = nullptr;
  /// Keeps `contents` alive, unless the user does.
  std::shared_ptr<const void> owner;
  /// Whether its destruction waits for the commands that use it.
  bool blocks = false;
  final_writer write_back;
};

/// The part of `buffer` that does not depend on the type of its elements.
class CLMUX_API buffer_base : public handle_with_properties<buffer_impl> {
 public:
  void set_write_back(bool enabled = true);
  [[nodiscard]] bool is_sub_buffer() const;
  [[nodiscard]] std::size_t byte_size() const noexcept;

 protected:
  buffer_base(std::size_t element_size, const triple& extent, buffer_origin origin, const property_list& properties);
  explicit buffer_base(std::shared_ptr<buffer_impl> impl) : handle_with_properties{std::move(impl)} {}
  /// A sub-buffer.
  buffer_base(const buffer_base& parent, const box& part);

  void set_final_writer(final_writer writer);
  /// Throws `errc::invalid` unless the buffer has as many bytes.
  void require_shape(std::size_t element_size, const triple& extent) const;
};

/// A buffer with its shape, whatever its allocator.
template <typename T, int Dimensions>
class shaped_buffer : public buffer_base {
 public:
  [[nodiscard]] range<Dimensions> get_range() const { return m_range; }
  [[nodiscard]] std::size_t size() const noexcept { return m_range.size(); }

 protected:
  shaped_buffer(const range<Dimensions>& extent, buffer_origin origin, const property_list& properties)
      : buffer_base{sizeof(T), padded(extent, 1), std::move(origin), properties}, m_range{extent} {}
  shaped_buffer(const shaped_buffer& parent, const id<Dimensions>& offset, const range<Dimensions>& extent)
      : buffer_base{parent, make_box<T>(parent.m_range, extent, offset)}, m_range{extent} {}
  /// The same bytes, seen in another shape.
  shaped_buffer(const buffer_base& same, const range<Dimensions>& extent) : buffer_base{same}, m_range{extent} {
    require_shape(sizeof(T), padded(extent, 1));
  }

 private:
  range<Dimensions> m_range;
};

}  // namespace clmux::detail
