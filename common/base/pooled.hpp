#pragma once

// Memory for what each command needs and soon frees. A thread keeps the blocks that it has freed and uses them again,
// so a steady stream of commands never reaches malloc. Unlike the pools of the standard library and Boost, this takes
// no lock, and any thread may free a block.

#include <array>
#include <cstddef>
#include <functional>
#include <memory>
#include <unordered_map>
#include <vector>

namespace clmux::common {

/// One thread's blocks. It has no destructor, so it also serves the destructors that run after the thread's own.
class block_cache {
 public:
  [[nodiscard]] void* take(std::size_t size) {
    const std::size_t steps = steps_in(size);
    free_block* kept = size <= largest_block ? m_by_steps[steps] : nullptr;
    if (kept == nullptr) return allocate(steps * size_step);
    m_by_steps[steps] = kept->next;
    m_room += steps * size_step;
    return kept;
  }

  void give(void* block, std::size_t size) noexcept {
    const std::size_t steps = steps_in(size);
    if (size > largest_block || m_room < steps * size_step) return ::operator delete(block);
    m_room -= steps * size_step;
    m_by_steps[steps] = new (block) free_block{m_by_steps[steps]};
  }

 private:
  static constexpr std::size_t size_step = 64;
  static constexpr std::size_t largest_block = 4096;

  struct free_block {
    free_block* next;
  };

  static constexpr std::size_t steps_in(std::size_t size) { return size == 0 ? 1 : (size - 1) / size_step + 1; }
  void* allocate(std::size_t size);

  std::array<free_block*, largest_block / size_step + 1> m_by_steps{};
  /// 0 until the thread has allocated, since one that only frees has no use for a cache.
  std::size_t m_room = 0;
  bool m_is_open = false;
};

inline constinit thread_local block_cache thread_blocks;

template <typename T>
struct pooled {
  using value_type = T;

  pooled() = default;
  template <typename Other>
  pooled(const pooled<Other>& /*other*/) {}

  // NOLINTBEGIN(bugprone-sizeof-expression): T may be a pointer.
  [[nodiscard]] T* allocate(std::size_t count) { return static_cast<T*>(thread_blocks.take(count * sizeof(T))); }
  void deallocate(T* first, std::size_t count) noexcept { thread_blocks.give(first, count * sizeof(T)); }
  // NOLINTEND(bugprone-sizeof-expression)

  bool operator==(const pooled&) const = default;
};

template <typename T>
using pooled_vector = std::vector<T, pooled<T>>;

/// For ids. They hash to themselves, so those that are numbered densely fill the buckets as they would a ring.
template <typename Id, typename Value>
using pooled_map = std::unordered_map<Id, Value, std::hash<Id>, std::equal_to<Id>, pooled<std::pair<const Id, Value>>>;

template <typename T>
std::shared_ptr<T> make_pooled() {
  return std::allocate_shared<T>(pooled<T>{});
}

}  // namespace clmux::common
