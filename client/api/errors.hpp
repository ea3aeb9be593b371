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

/// Every public call that reaches the graph or the daemon starts with this. It throws if `is_cut_off`.
runtime& enter();

/// A queue's `async_handler`. A buffer may keep the handler after the queue is destroyed, and the handler's code may be
/// in a plug-in. So if the process has unloaded any library since then, the handler is neither called nor destroyed.
class error_handler {
 public:
  /// Empty for the default, which prints and terminates.
  explicit error_handler(async_handler on_errors) : m_function{std::make_unique<async_handler>(std::move(on_errors))} {}
  error_handler(const error_handler&) = delete;
  error_handler& operator=(const error_handler&) = delete;
  ~error_handler();

  void call(const std::vector<command_error>& errors) const;
  /// Prints what it cannot deliver.
  void call_from_destructor(const std::vector<command_error>& errors) const noexcept;
  void note_queue_destroyed();

 private:
  [[nodiscard]] bool may_be_unloaded() const;

  std::unique_ptr<async_handler> m_function;
  /// How many libraries the process had unloaded when the queue was destroyed.
  std::atomic<std::optional<std::uint32_t>> m_unloads_then{std::nullopt};
};

/// A queue's commands and their asynchronous errors. Its commands keep it alive after the queue has gone.
class error_sink : public node_group {
 public:
  error_sink() = default;
  error_sink(const error_sink&) = delete;
  error_sink& operator=(const error_sink&) = delete;
  /// Prints the errors that came after the queue had gone, when its handler may refer to what no longer exists.
  ~error_sink();

  /// Before any command is added.
  void set_handler(async_handler on_errors) { m_handler = std::make_shared<error_handler>(std::move(on_errors)); }
  /// Null once the queue has gone.
  [[nodiscard]] std::shared_ptr<error_handler> handler() const;
  void deliver();
  /// Delivers for the last time, and lets go of the handler.
  void close() noexcept;
  /// For an error that a destructor has met. False, and nothing is added, if the queue has gone.
  [[nodiscard]] bool add(const common::error& failure);

 private:
  /// Guarded by the graph's mutex.
  std::shared_ptr<error_handler> m_handler;
};

/// For errors that no handler can take.
void print_late_errors(const std::vector<command_error>& errors);

}  // namespace clmux::detail
