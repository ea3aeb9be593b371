#pragma once

#include <exception>
#include <mutex>
#include <utility>
#include <vector>

#include "client/core/graph/waiting.hpp"
#include "clmux/exception.hpp"

namespace clmux::detail {

exception to_exception(const common::error& failure);

template <typename T>
T value_or_throw(common::result<T>&& outcome) {
  if (!outcome) throw to_exception(outcome.error());
  if constexpr (!std::is_void_v<T>) return std::move(*outcome);
}

template <typename... Args>
[[noreturn]] void raise(errc code, fmt::format_string<Args...> format, Args&&... args) {
  throw exception{code, fmt::format(format, std::forward<Args>(args)...)};
}

/// Every public call that reaches the graph or the daemon starts with this. It throws in a child that is cut off.
runtime& enter();

/// A queue's commands and their asynchronous errors. Its commands keep it alive after the queue has gone.
class error_sink : public node_group {
 public:
  error_sink() = default;
  error_sink(const error_sink&) = delete;
  error_sink& operator=(const error_sink&) = delete;
  /// Prints the errors that came after the queue had gone, when its handler may refer to what no longer exists.
  ~error_sink();

  /// Before any command is added. Empty for the default, which prints and terminates.
  void set_handler(async_handler on_errors) { m_handler = std::move(on_errors); }
  void deliver();
  /// Delivers for the last time.
  void close() noexcept;
  /// For an error that a destructor has met. It is delivered at once if the queue has gone.
  void report(const common::error& failure) noexcept;

 private:
  void deliver_from_destructor() noexcept;

  async_handler m_handler;
  std::atomic<bool> m_closed = false;
};

}  // namespace clmux::detail
