#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <utility>

// Standard containers and pointers pass between the program and the library, so both must lay them out alike.
#if defined(_GLIBCXX_DEBUG)
#error "clmux cannot be used under _GLIBCXX_DEBUG, which changes the containers' layout: use _GLIBCXX_ASSERTIONS"
#elif defined(_LIBCPP_VERSION)
#error "clmux is built with libstdc++, and cannot be used with libc++: compile with -stdlib=libstdc++"
#endif

#define CLMUX_API __attribute__((visibility("default")))

namespace clmux {

class context;
class device;
class event;
class handler;
class kernel;
class platform;
class queue;

namespace detail {

/// SYCL's common reference semantics: copies are equal, and share one object.
template <typename Impl>
class CLMUX_API handle {
 public:
  friend bool operator==(const handle& left, const handle& right) { return left.m_impl == right.m_impl; }
  friend bool operator!=(const handle& left, const handle& right) { return left.m_impl != right.m_impl; }

  /// For the library alone.
  friend const std::shared_ptr<Impl>& impl_of(const handle& object) { return object.m_impl; }

 protected:
  handle() = default;
  explicit handle(std::shared_ptr<Impl> impl) : m_impl{std::move(impl)} {}

  [[nodiscard]] Impl& impl() const { return *m_impl; }

 private:
  std::shared_ptr<Impl> m_impl;
};

struct handle_hash {
  template <typename Impl>
  std::size_t operator()(const handle<Impl>& object) const {
    return std::hash<const void*>{}(impl_of(object).get());
  }
};

/// Marks the constructors by which the library wraps its own objects.
struct from_impl {
  explicit from_impl() = default;
};

}  // namespace detail
}  // namespace clmux
