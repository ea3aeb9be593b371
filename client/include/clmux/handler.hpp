#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <type_traits>
#include <vector>

#include "clmux/accessor.hpp"
#include "clmux/event.hpp"
#include "clmux/kernel.hpp"
#include "clmux/local_accessor.hpp"

namespace clmux {
namespace detail {
class command_group;
class dynamic_parameter_base;
class graph_impl;
}  // namespace detail

enum class graph_state { modifiable, executable };
template <graph_state State = graph_state::modifiable>
class command_graph;
template <typename T>
class dynamic_parameter;

/// Describes one command, inside `queue::submit`: its accessors, its dependencies and one action.
class CLMUX_API handler {
 public:
  handler(const handler&) = delete;
  handler& operator=(const handler&) = delete;

  template <typename T, int Dimensions, access_mode Mode, target Target>
  void require(const accessor<T, Dimensions, Mode, Target>& placeholder) {
    add_accessor(placeholder);
  }

  /// The command runs after this one, and fails if this one does.
  void depends_on(const event& earlier);
  void depends_on(const std::vector<event>& earlier);

  /// Names the command in errors and in the daemon's records, in place of its kernel. At most 256 bytes.
  void set_name(std::string_view name);

  /// Takes an accessor, a local accessor, a USM pointer or null, or a value of exactly the parameter's size.
  template <typename T>
  void set_arg(int index, const T& value) {
    if constexpr (std::is_pointer_v<T> || std::is_null_pointer_v<T>) {
      set_pointer_arg(index, value);
    } else {
      static_assert(std::is_trivially_copyable_v<T>, "a kernel takes accessors, USM pointers and plain values");
      set_value_arg(index, &value, sizeof value);
    }
  }
  template <typename T, int Dimensions, access_mode Mode, target Target>
  void set_arg(int index, const accessor<T, Dimensions, Mode, Target>& data) {
    set_accessor_arg(index, data);
  }
  template <typename T, int Dimensions>
  void set_arg(int index, const local_accessor<T, Dimensions>& scratch) {
    set_local_arg(index, sizeof(T), detail::padded(scratch.get_range(), 1));
  }

  /// For a node that `command_graph::add` makes.
  template <typename T>
  void set_arg(int index, const dynamic_parameter<T>& value) {
    set_dynamic_arg(index, value);
  }

  template <typename... Args>
  void set_args(const Args&... args) {
    [[maybe_unused]] int index = 0;
    (set_arg(index++, args), ...);
  }

  void single_task(const kernel& code) { parallel_for(nd_range<1>{1, 1}, code); }

  /// The range's last dimension is the kernel's dimension 0.
  void parallel_for(range<1> items, const kernel& code) { launch_over(items, code); }
  void parallel_for(range<2> items, const kernel& code) { launch_over(items, code); }
  void parallel_for(range<3> items, const kernel& code) { launch_over(items, code); }
  template <int Dimensions>
  void parallel_for(nd_range<Dimensions> items, const kernel& code) {
    const detail::triple local = detail::padded(items.get_local_range(), 1);
    launch(code, Dimensions, detail::padded(items.get_global_range(), 1), &local,
           detail::padded(items.get_offset(), 0));
  }

  // These overloads exist only to give a clear compile error for a C++ kernel.
  template <typename Name = void, typename Code, std::enable_if_t<!std::is_convertible_v<Code, kernel>, int> = 0>
  void single_task(const Code& /*code*/) {
    static_assert(std::is_convertible_v<Code, kernel>,
                  "clmux cannot run C++ as a kernel: write it in OpenCL C, and use build_source");
  }
  template <typename Name = void, typename Range, typename Code,
            std::enable_if_t<!std::is_convertible_v<Code, kernel>, int> = 0>
  void parallel_for(const Range& /*items*/, const Code& code) {
    single_task(code);
  }

  /// Calls `task()` on a thread of the library's. What it throws becomes an asynchronous error.
  template <typename Task>
  void host_task(Task&& task) {
    set_host_task([held = std::make_shared<std::decay_t<Task>>(std::forward<Task>(task))] { (*held)(); });
  }

  template <typename T, int Dimensions, access_mode Mode, target Target, typename U>
  void copy(const accessor<T, Dimensions, Mode, Target>& from, U* to) {
    static_assert(Mode != access_mode::write, "the source must be readable");
    copy_out(from, to, nullptr);
  }
  template <typename T, int Dimensions, access_mode Mode, target Target, typename U>
  void copy(const accessor<T, Dimensions, Mode, Target>& from, const std::shared_ptr<U>& to) {
    static_assert(Mode != access_mode::write, "the source must be readable");
    copy_out(from, to.get(), to);
  }
  template <typename U, typename T, int Dimensions, access_mode Mode, target Target>
  void copy(const U* from, const accessor<T, Dimensions, Mode, Target>& to) {
    static_assert(Mode != access_mode::read, "the destination must be writable");
    copy_in(from, to, nullptr);
  }
  template <typename U, typename T, int Dimensions, access_mode Mode, target Target>
  void copy(const std::shared_ptr<U>& from, const accessor<T, Dimensions, Mode, Target>& to) {
    static_assert(Mode != access_mode::read, "the destination must be writable");
    copy_in(from.get(), to, from);
  }
  template <typename T, int Dimensions, access_mode Mode, target Target, typename U, int ToDimensions,
            access_mode ToMode, target ToTarget>
  void copy(const accessor<T, Dimensions, Mode, Target>& from, const accessor<U, ToDimensions, ToMode, ToTarget>& to) {
    static_assert(Mode != access_mode::write && ToMode != access_mode::read, "copy from readable to writable");
    copy_between(from, to);
  }

  template <typename T, int Dimensions, access_mode Mode, target Target>
  void fill(const accessor<T, Dimensions, Mode, Target>& to, const std::remove_const_t<T>& value) {
    static_assert(Mode != access_mode::read, "the destination must be writable");
    fill_accessor(to, &value, sizeof value);
  }

  /// Brings the memory that the buffer was made from up to date.
  template <typename T, int Dimensions, access_mode Mode, target Target>
  void update_host(const accessor<T, Dimensions, Mode, Target>& from) {
    update_origin(from);
  }

  // These take USM pointers and ordinary ones alike.
  void memcpy(void* to, const void* from, std::size_t bytes);
  template <typename T>
  void copy(const T* from, T* to, std::size_t count) {
    memcpy(to, from, count * sizeof(T));
  }
  void memset(void* to, int value, std::size_t bytes) { fill(to, static_cast<unsigned char>(value), bytes); }
  template <typename T>
  void fill(void* to, const T& pattern, std::size_t count) {
    static_assert(std::is_trivially_copyable_v<T>, "the pattern is copied as bytes");
    fill_pointer(to, &pattern, sizeof pattern, count);
  }

  /// Replays the graph, after its earlier replays.
  void ext_oneapi_graph(const command_graph<graph_state::executable>& graph);

  // Hints, which only keep their place in the order.
  void prefetch(const void* /*data*/, std::size_t /*bytes*/) { memcpy(nullptr, nullptr, 0); }
  void mem_advise(const void* data, std::size_t bytes, int /*advice*/) { prefetch(data, bytes); }

 private:
  friend class queue;
  friend class detail::accessor_base;
  friend class detail::graph_impl;

  explicit handler(detail::command_group& group) : m_group{&group} {}

  template <int Dimensions>
  void launch_over(range<Dimensions> items, const kernel& code) {
    launch(code, Dimensions, detail::padded(items, 1), nullptr, {});
  }

  void add_accessor(const detail::accessor_base& data);
  void set_value_arg(int index, const void* value, std::size_t size);
  void set_dynamic_arg(int index, const detail::dynamic_parameter_base& value);
  void set_pointer_arg(int index, const void* pointer);
  void set_accessor_arg(int index, const detail::accessor_base& data);
  void set_local_arg(int index, std::size_t element_size, const detail::triple& extent);
  void launch(const kernel& code, int dimensions, const detail::triple& global, const detail::triple* local,
              const detail::triple& offset);
  void set_host_task(std::function<void()> task);
  void copy_out(const detail::accessor_base& from, void* to, std::shared_ptr<const void> owner);
  void copy_in(const void* from, const detail::accessor_base& to, std::shared_ptr<const void> owner);
  void copy_between(const detail::accessor_base& from, const detail::accessor_base& to);
  void fill_accessor(const detail::accessor_base& to, const void* pattern, std::size_t size);
  void fill_pointer(void* to, const void* pattern, std::size_t size, std::size_t count);
  void update_origin(const detail::accessor_base& from);

  detail::command_group* m_group;
};

}  // namespace clmux
