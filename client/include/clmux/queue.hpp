#pragma once

#include <chrono>
#include <functional>
#include <vector>

#include "clmux/context.hpp"
#include "clmux/event.hpp"
#include "clmux/handler.hpp"

#define SYCL_KHR_QUEUE_EMPTY_QUERY 1
#define SYCL_KHR_QUEUE_FLUSH 1

namespace clmux {
namespace detail {
class queue_impl;
CLMUX_API const property_list& properties_of(const queue_impl& queue);
}  // namespace detail

enum class queue_state { executing, recording };

/// Where commands are submitted. It is only a name, and costs nothing in the daemon. It reaches the daemon at its first
/// use, and tries again at the next if that fails. Its destructor does not wait.
class CLMUX_API queue : public detail::handle_with_properties<detail::queue_impl> {
  template <typename T>
  using if_context = std::enable_if_t<std::is_same_v<T, context>, int>;

 public:
  explicit queue(const property_list& properties = {}) : queue{default_selector_v, properties} {}
  explicit queue(const async_handler& on_errors, const property_list& properties = {})
      : queue{default_selector_v, on_errors, properties} {}

  template <typename Selector, std::enable_if_t<!std::is_convertible_v<Selector, async_handler>, int> = 0,
            detail::if_selector<Selector> = 0>
  explicit queue(const Selector& selector, const property_list& properties = {})
      : queue{selector, async_handler{}, properties} {}
  template <typename Selector, detail::if_selector<Selector> = 0>
  explicit queue(const Selector& selector, const async_handler& on_errors, const property_list& properties = {})
      : queue{detail::from_impl{}, selector, on_errors, properties} {}

  explicit queue(const device& target, const property_list& properties = {})
      : queue{target, async_handler{}, properties} {}
  explicit queue(const device& target, const async_handler& on_errors, const property_list& properties = {});

  // The context is deduced and checked first, so that a generic handler in second place is never tried as a selector.
  template <typename Context, typename Selector, if_context<Context> = 0, detail::if_selector<Selector> = 0>
  explicit queue(const Context& owner, const Selector& selector, const property_list& properties = {})
      : queue{owner, device{selector}, properties} {}
  template <typename Context, typename Selector, if_context<Context> = 0, detail::if_selector<Selector> = 0>
  explicit queue(const Context& owner, const Selector& selector, const async_handler& on_errors,
                 const property_list& properties = {})
      : queue{owner, device{selector}, on_errors, properties} {}

  explicit queue(const context& owner, const device& target, const property_list& properties = {})
      : queue{owner, target, async_handler{}, properties} {}
  explicit queue(const context& owner, const device& target, const async_handler& on_errors,
                 const property_list& properties = {});

  [[nodiscard]] context get_context() const;
  [[nodiscard]] device get_device() const;
  [[nodiscard]] bool is_in_order() const { return has_property<property::queue::in_order>(); }

  template <typename Param>
  [[nodiscard]] typename Param::return_type get_info() const {
    return query(Param{});
  }

  /// Calls `describe(handler&)` once, and adds the command. It never waits for other commands. A command that cannot be
  /// valid throws here and is not added.
  template <typename Describe>
  event submit(Describe describe) {
    return submit_group(std::ref(describe));
  }

  /// Waits for the commands submitted so far.
  void wait() const;
  void wait_and_throw() const;
  void throw_asynchronous() const;

  /// Whether the commands submitted so far completed in time.
  template <typename Rep, typename Period>
  [[nodiscard]] bool wait_for(const std::chrono::duration<Rep, Period>& timeout) const {
    return wait_at_most(detail::to_timeout(timeout));
  }

  /// Whether every submitted command has completed. If so, their results are visible as after `wait`.
  [[nodiscard]] bool khr_empty() const;
  /// Commands make progress without it: each is handed on as soon as it can be.
  void khr_flush() const;

  /// While a graph is recording it, `submit` adds to that graph and runs nothing.
  [[nodiscard]] queue_state ext_oneapi_get_state() const;

  // Shortcuts. Each submits the handler's function of the same name, after one event or several.

  event memcpy(void* to, const void* from, std::size_t bytes, const event& after) {
    return memcpy(to, from, bytes, std::vector{after});
  }
  event memcpy(void* to, const void* from, std::size_t bytes, const std::vector<event>& after = {}) {
    return submit_after(after, [&](handler& group) { group.memcpy(to, from, bytes); });
  }
  template <typename T, typename After = std::vector<event>>
  event copy(const T* from, T* to, std::size_t count, const After& after = {}) {
    return memcpy(to, from, count * sizeof(T), after);
  }
  template <typename After = std::vector<event>>
  event memset(void* to, int value, std::size_t bytes, const After& after = {}) {
    return submit_after(after, [&](handler& group) { group.memset(to, value, bytes); });
  }
  template <typename T, typename After = std::vector<event>>
  event fill(void* to, const T& pattern, std::size_t count, const After& after = {}) {
    return submit_after(after, [&](handler& group) { group.fill(to, pattern, count); });
  }
  template <typename After = std::vector<event>>
  event prefetch(const void* data, std::size_t bytes, const After& after = {}) {
    return submit_after(after, [&](handler& group) { group.prefetch(data, bytes); });
  }
  template <typename After = std::vector<event>>
  event mem_advise(const void* data, std::size_t bytes, int /*advice*/, const After& after = {}) {
    return prefetch(data, bytes, after);
  }

  template <typename After = std::vector<event>>
  event ext_oneapi_graph(const command_graph<graph_state::executable>& graph, const After& after = {}) {
    return submit_after(after, [&](handler& group) { group.ext_oneapi_graph(graph); });
  }

  /// `args` are the kernel's arguments, as for `handler::set_args`.
  template <typename... Args>
  event single_task(const kernel& code, const Args&... args) {
    return single_task(std::vector<event>{}, code, args...);
  }
  template <typename After = std::vector<event>, typename... Args,
            typename = decltype(std::declval<handler&>().depends_on(std::declval<After>()))>
  event single_task(const After& after, const kernel& code, const Args&... args) {
    return parallel_for(nd_range<1>{1, 1}, after, code, args...);
  }
  template <typename Range = range<1>, typename... Args>
  event parallel_for(const Range& items, const kernel& code, const Args&... args) {
    return parallel_for(items, std::vector<event>{}, code, args...);
  }
  template <typename Range = range<1>, typename After = std::vector<event>, typename... Args,
            typename = decltype(std::declval<handler&>().depends_on(std::declval<After>()))>
  event parallel_for(const Range& items, const After& after, const kernel& code, const Args&... args) {
    return submit_after(after, [&](handler& group) {
      group.set_args(args...);
      group.parallel_for(items, code);
    });
  }

  // These take placeholder accessors.

  template <typename From, typename To>
  event copy(const From& from, const To& to) {
    return submit([&](handler& group) { group.copy(from, to); });
  }
  template <typename T, int Dimensions, access_mode Mode, target Target>
  event fill(const accessor<T, Dimensions, Mode, Target>& to, const std::remove_const_t<T>& value) {
    return submit([&](handler& group) { group.fill(to, value); });
  }
  template <typename T, int Dimensions, access_mode Mode, target Target>
  event update_host(const accessor<T, Dimensions, Mode, Target>& from) {
    return submit([&](handler& group) { group.update_host(from); });
  }

 private:
  queue(detail::from_impl, detail::device_selector selector, const async_handler& on_errors,
        const property_list& properties);

  template <typename After, typename Describe>
  event submit_after(const After& after, Describe describe) {
    return submit([&](handler& group) {
      group.depends_on(after);
      describe(group);
    });
  }

  event submit_group(const std::function<void(handler&)>& describe);
  [[nodiscard]] bool wait_at_most(std::chrono::nanoseconds timeout) const;
  [[nodiscard]] context query(info::queue::context) const { return get_context(); }
  [[nodiscard]] device query(info::queue::device) const { return get_device(); }
};

}  // namespace clmux

template <>
struct std::hash<clmux::queue> : clmux::detail::handle_hash {};
