#pragma once

// Buffers that many processes read, and that the device holds once.

#include <optional>
#include <string_view>

#include "clmux/buffer.hpp"
#include "clmux/context.hpp"
#include "clmux/host_accessor.hpp"

namespace clmux {
namespace detail {

class CLMUX_API published_buffer : public buffer_base {
 public:
  static published_buffer publish(const context& owner, std::string_view name, const void* contents, std::size_t size,
                                  const property_list& properties);
  static std::optional<published_buffer> open(const context& owner, std::string_view name, std::size_t element_size);

  template <typename T, int Dimensions>
  [[nodiscard]] buffer<const T, Dimensions> as(const range<Dimensions>& extent) const {
    return {from_impl{}, *this, extent};
  }

 private:
  explicit published_buffer(std::shared_ptr<buffer_impl> impl) : buffer_base{std::move(impl)} {}
};

}  // namespace detail

/// Copies `count` elements into a buffer that cannot change, and that this user's other processes in the same isolation
/// domain can open. It has the name for as long as any of them has the buffer. Throws `errc::invalid` if another has
/// it.
template <typename T>
buffer<const T> publish(const context& owner, std::string_view name, const T* contents, std::size_t count,
                        const property_list& properties = {}) {
  return detail::published_buffer::publish(owner, name, contents, count * sizeof(T), properties)
      .template as<T>(range<1>{count});
}

/// The same for what `source` holds, once the commands that write it have ended.
template <typename T, int Dimensions, typename Allocator>
buffer<const T, Dimensions> publish(const context& owner, std::string_view name,
                                    buffer<T, Dimensions, Allocator> source, const property_list& properties = {}) {
  const host_accessor contents{source, read_only};
  return detail::published_buffer::publish(owner, name, contents.get_pointer(), source.byte_size(), properties)
      .template as<T>(source.get_range());
}

/// Empty if nothing is published under the name. Only bytes are published, so `reinterpret` gives it its shape.
template <typename T>
std::optional<buffer<const T>> open_published(const context& owner, std::string_view name) {
  const auto found = detail::published_buffer::open(owner, name, sizeof(T));
  if (!found) return std::nullopt;
  return found->template as<T>(range<1>{found->byte_size() / sizeof(T)});
}

}  // namespace clmux
