#pragma once

// Unified shared memory. `count` is in elements of `T`, or in bytes where no `T` is given. A kind that the device lacks
// throws `errc::feature_not_supported`. When memory has run out, or `count` is 0, the result is null.

#include <algorithm>
#include <cstddef>
#include <type_traits>

#include "clmux/queue.hpp"

namespace clmux {
namespace usm {
enum class alloc { host, device, shared, unknown };
}

namespace detail {

CLMUX_API void* allocate_usm(std::size_t alignment, std::size_t element_size, std::size_t count, const context& owner,
                             usm::alloc kind, const property_list& properties);

template <typename T>
T* allocate(std::size_t alignment, std::size_t count, const context& owner, usm::alloc kind,
            const property_list& properties) {
  using element = std::conditional_t<std::is_void_v<T>, char, T>;
  return static_cast<T*>(
      allocate_usm(std::max(alignment, alignof(element)), sizeof(element), count, owner, kind, properties));
}

}  // namespace detail

template <typename T = void>
T* aligned_alloc_device(std::size_t alignment, std::size_t count, const device& /*target*/, const context& owner,
                        const property_list& properties = {}) {
  return detail::allocate<T>(alignment, count, owner, usm::alloc::device, properties);
}
template <typename T = void>
T* aligned_alloc_device(std::size_t alignment, std::size_t count, const queue& owner,
                        const property_list& properties = {}) {
  return detail::allocate<T>(alignment, count, owner.get_context(), usm::alloc::device, properties);
}
template <typename T = void>
T* malloc_device(std::size_t count, const device& /*target*/, const context& owner,
                 const property_list& properties = {}) {
  return detail::allocate<T>(0, count, owner, usm::alloc::device, properties);
}
template <typename T = void>
T* malloc_device(std::size_t count, const queue& owner, const property_list& properties = {}) {
  return aligned_alloc_device<T>(0, count, owner, properties);
}

template <typename T = void>
T* aligned_alloc_host(std::size_t alignment, std::size_t count, const context& owner,
                      const property_list& properties = {}) {
  return detail::allocate<T>(alignment, count, owner, usm::alloc::host, properties);
}
template <typename T = void>
T* aligned_alloc_host(std::size_t alignment, std::size_t count, const queue& owner,
                      const property_list& properties = {}) {
  return detail::allocate<T>(alignment, count, owner.get_context(), usm::alloc::host, properties);
}
template <typename T = void>
T* malloc_host(std::size_t count, const context& owner, const property_list& properties = {}) {
  return detail::allocate<T>(0, count, owner, usm::alloc::host, properties);
}
template <typename T = void>
T* malloc_host(std::size_t count, const queue& owner, const property_list& properties = {}) {
  return aligned_alloc_host<T>(0, count, owner, properties);
}

template <typename T = void>
T* aligned_alloc_shared(std::size_t alignment, std::size_t count, const device& /*target*/, const context& owner,
                        const property_list& properties = {}) {
  return detail::allocate<T>(alignment, count, owner, usm::alloc::shared, properties);
}
template <typename T = void>
T* aligned_alloc_shared(std::size_t alignment, std::size_t count, const queue& owner,
                        const property_list& properties = {}) {
  return detail::allocate<T>(alignment, count, owner.get_context(), usm::alloc::shared, properties);
}
template <typename T = void>
T* malloc_shared(std::size_t count, const device& /*target*/, const context& owner,
                 const property_list& properties = {}) {
  return detail::allocate<T>(0, count, owner, usm::alloc::shared, properties);
}
template <typename T = void>
T* malloc_shared(std::size_t count, const queue& owner, const property_list& properties = {}) {
  return aligned_alloc_shared<T>(0, count, owner, properties);
}

template <typename T = void>
T* aligned_alloc(std::size_t alignment, std::size_t count, const device& /*target*/, const context& owner,
                 usm::alloc kind, const property_list& properties = {}) {
  return detail::allocate<T>(alignment, count, owner, kind, properties);
}
template <typename T = void>
T* aligned_alloc(std::size_t alignment, std::size_t count, const queue& owner, usm::alloc kind,
                 const property_list& properties = {}) {
  return detail::allocate<T>(alignment, count, owner.get_context(), kind, properties);
}
template <typename T = void>
T* malloc(std::size_t count, const device& /*target*/, const context& owner, usm::alloc kind,
          const property_list& properties = {}) {
  return detail::allocate<T>(0, count, owner, kind, properties);
}
template <typename T = void>
T* malloc(std::size_t count, const queue& owner, usm::alloc kind, const property_list& properties = {}) {
  return aligned_alloc<T>(0, count, owner, kind, properties);
}

/// Never waits: the memory lives until the commands already submitted have finished with it.
CLMUX_API void free(void* pointer, const context& owner);
CLMUX_API void free(void* pointer, const queue& owner);

CLMUX_API usm::alloc get_pointer_type(const void* pointer, const context& owner);
/// Throws `errc::invalid` unless the pointer is into an allocation of the context's.
CLMUX_API device get_pointer_device(const void* pointer, const context& owner);

template <typename T, usm::alloc Kind, std::size_t Alignment = 0>
class usm_allocator {
  static_assert(Kind == usm::alloc::host || Kind == usm::alloc::shared, "containers need memory that the host can use");

 public:
  using value_type = T;
  using propagate_on_container_copy_assignment = std::true_type;
  using propagate_on_container_move_assignment = std::true_type;
  using propagate_on_container_swap = std::true_type;

  template <typename U>
  struct rebind {
    using other = usm_allocator<U, Kind, Alignment>;
  };

  // Copied even when a container is moved, since what it was moved from must still be able to allocate.
  usm_allocator(const usm_allocator&) = default;
  usm_allocator& operator=(const usm_allocator&) = default;

  usm_allocator(context owner, const device& /*target*/, const property_list& /*properties*/ = {})
      : m_context{std::move(owner)} {}
  usm_allocator(const queue& owner, const property_list& /*properties*/ = {}) : m_context{owner.get_context()} {}
  template <typename U>
  usm_allocator(const usm_allocator<U, Kind, Alignment>& other) noexcept : m_context{other.m_context} {}

  [[nodiscard]] T* allocate(std::size_t count) {
    T* elements = detail::allocate<T>(Alignment, count, m_context, Kind, {});
    if (elements == nullptr && count != 0)
      throw exception{errc::memory_allocation, "there is no memory for a USM container of this size"};
    return elements;
  }
  void deallocate(T* elements, std::size_t /*count*/) { clmux::free(elements, m_context); }

  template <typename U, usm::alloc OtherKind, std::size_t OtherAlignment>
  bool operator==(const usm_allocator<U, OtherKind, OtherAlignment>& other) const {
    return Kind == OtherKind && Alignment == OtherAlignment && m_context == other.m_context;
  }
  template <typename U, usm::alloc OtherKind, std::size_t OtherAlignment>
  bool operator!=(const usm_allocator<U, OtherKind, OtherAlignment>& other) const {
    return !(*this == other);
  }

 private:
  template <typename, usm::alloc, std::size_t>
  friend class usm_allocator;

  context m_context;
};

}  // namespace clmux
