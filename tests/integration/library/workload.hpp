#pragma once

#include <chrono>
#include <cstdint>
#include <ctime>
#include <future>
#include <mutex>
#include <numeric>
#include <utility>
#include <vector>

#include <clmux/clmux.hpp>

// Kernels and tools that the tests share with their client program.
namespace clmux::test {

using word = std::uint32_t;
using words = std::vector<word>;

/// Nearly every kernel is in this one program, because a cold build takes seconds.
inline constexpr const char* common_source = R"(
kernel void advance(global uint* data, uint term) { data[get_global_id(0)] = data[get_global_id(0)] * 3 + term; }

kernel void add(global const uint* left, global const uint* right, global uint* sum) {
  const size_t i = get_global_id(0);
  sum[i] = left[i] + right[i];
}

kernel void locate(global uint* out) {
  size_t at = 0;
  for (int d = 2; d >= 0; --d) at = at * get_global_size(d) + get_global_id(d) - get_global_offset(d);
  out[at] = get_global_id(2) * 10000 + get_global_id(1) * 100 + get_global_id(0);
}

kernel __attribute__((reqd_work_group_size(8, 1, 1)))
void sum_eights(global const uint* in, global uint* sums, local uint* scratch) {
  scratch[get_local_id(0)] = in[get_global_id(0)];
  barrier(CLK_LOCAL_MEM_FENCE);
  if (get_local_id(0) != 0) return;
  uint sum = 0;
  for (int i = 0; i < 8; ++i) sum += scratch[i];
  sums[get_group_id(0)] = sum;
}

typedef ulong ticket;
typedef struct { uint scale; ushort bias; uint shift; } weights;

kernel void echo(global uint* out, uchar small, ticket serial, weights tuning, float ratio, constant uint* table) {
  out[0] = small;
  out[1] = serial >> 32;
  out[2] = tuning.scale + tuning.bias + tuning.shift;
  out[3] = ratio * 4;
  out[4] = table ? table[1] : 404;
}

typedef struct { uint extent[3], size[3], offset[3]; } box;

uint place(const box* in, uint n) {
  const uint x = n % in->size[2], y = n / in->size[2] % in->size[1], z = n / in->size[2] / in->size[1] % in->size[0];
  return ((z + in->offset[0]) * in->extent[1] + y + in->offset[1]) * in->extent[2] + x + in->offset[2];
}

kernel void blend(global const uchar* from, global uchar* to, box from_box, box to_box, uint mode, uint salt) {
  const uint n = (get_global_id(2) * get_global_size(1) + get_global_id(1)) * get_global_size(0) + get_global_id(0);
  const box source = from_box, target = to_box;
  if (mode == 1 && (n + salt) % 3 == 0) return;
  const uint at = place(&target, n);
  to[at] = (mode == 0 ? to[at] * 5 : 0) + (from ? from[place(&source, n)] * 3 : 0) + ((n + salt) * 2654435761u >> 24);
}
)";

/// A kernel that takes as long as it is told to. It is apart so that a new worker has little to build.
inline constexpr const char* spin_source = R"(
kernel void spin(global uint* data, ulong rounds) {
  uint value = data[0];
  for (ulong i = 0; i < rounds; ++i) value = value * 1664525 + 1013904223;
  data[0] = value;
}
)";

inline constexpr std::uint64_t endless_rounds = std::uint64_t{1} << 60;

/// What the client's step `flood` submits.
inline constexpr std::size_t flood_chains = 20;
inline constexpr std::size_t flood_kernels = 30'000;

inline kernel common_kernel(const queue& owner, std::string_view name) {
  return build_source(owner.get_context(), common_source).get_kernel(name);
}

inline kernel spin_kernel(const queue& owner) {
  return build_source(owner.get_context(), spin_source).get_kernel("spin");
}

inline words counting(std::size_t count, word first = 0) {
  words values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

/// What the kernel `advance` makes of `values`. The result tells in which order terms were applied.
inline words advanced(words values, word term) {
  for (word& value : values) value = value * 3 + term;
  return values;
}

/// What the kernel `spin` makes of `value`, by repeated squaring.
inline word spun(word value, std::uint64_t rounds) {
  for (word factor = 1664525, term = 1013904223; rounds != 0; rounds /= 2) {
    if (rounds % 2 != 0) value = value * factor + term;
    term *= factor + 1;
    factor *= factor;
  }
  return value;
}

/// A buffer that starts with `values` and writes nothing back.
inline buffer<word> buffer_of(const words& values) { return {values.begin(), values.end()}; }

template <int Dimensions>
words contents(buffer<word, Dimensions> data) {
  const host_accessor view{data, read_only};
  return {view.begin(), view.end()};
}

/// Launches `code(data, value)` over the whole of `data`.
template <typename Value>
event launch(queue& target, const kernel& code, buffer<word>& data, Value value, const std::vector<event>& after = {}) {
  return target.submit([&](handler& group) {
    group.depends_on(after);
    group.set_args(accessor{data, group}, value);
    group.parallel_for(data.get_range(), code);
  });
}

inline event launch_add(queue& target, const kernel& add, buffer<word>& left, buffer<word>& right, buffer<word>& sum) {
  return target.submit([&](handler& group) {
    group.set_args(accessor{left, group, read_only}, accessor{right, group, read_only},
                   accessor{sum, group, write_only, no_init});
    group.parallel_for(sum.get_range(), add);
  });
}

inline event on_host(queue& target, std::function<void()> task, const std::vector<event>& after = {}) {
  return target.submit([&](handler& group) {
    group.depends_on(after);
    group.host_task(std::move(task));
  });
}

inline bool is_complete(const event& command) {
  return command.get_info<info::event::command_execution_status>() == info::event_command_status::complete;
}

inline std::uint64_t monotonic_now() {
  timespec now{};
  ::clock_gettime(CLOCK_MONOTONIC, &now);
  return static_cast<std::uint64_t>(now.tv_sec) * 1'000'000'000 + static_cast<std::uint64_t>(now.tv_nsec);
}

/// Holds host tasks back until it is opened or destroyed.
class gate {
 public:
  ~gate() { open(); }

  /// A function that returns once the gate is open.
  [[nodiscard]] std::function<void()> waiter() const {
    return [opened = m_opened] { opened.wait(); };
  }
  /// A command that ends once the gate is open.
  event hold(queue& target) const { return on_host(target, waiter()); }

  void open() {
    if (!std::exchange(m_open, true)) m_signal.set_value();
  }

 private:
  std::promise<void> m_signal;
  std::shared_future<void> m_opened = m_signal.get_future();
  bool m_open = false;
};

struct error {
  /// `errc::success` for an exception that is not the library's.
  errc code;
  std::string text;
};

inline error describe(const std::exception_ptr& thrown) {
  try {
    std::rethrow_exception(thrown);
  } catch (const exception& failure) {
    return {static_cast<errc>(failure.code().value()), failure.what()};
  } catch (const std::exception& failure) {
    return {errc::success, failure.what()};
  }
}

/// Collects asynchronous errors, from any thread.
class error_log {
 public:
  [[nodiscard]] async_handler collector() const {
    return [shared = m_shared](const exception_list& errors) {
      const std::lock_guard lock{shared->mutex};
      for (const auto& each : errors) shared->errors.push_back(describe(each));
    };
  }

  std::vector<error> take() {
    const std::lock_guard lock{m_shared->mutex};
    return std::exchange(m_shared->errors, {});
  }

 private:
  struct state {
    std::mutex mutex;
    std::vector<error> errors;
  };
  std::shared_ptr<state> m_shared = std::make_shared<state>();
};

}  // namespace clmux::test
