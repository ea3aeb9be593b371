#include "common/base/pooled.hpp"

#include <array>
#include <new>
#include <utility>

namespace clmux::common {
namespace {

constexpr std::size_t size_step = 64;
constexpr std::size_t largest_block = 4096;
#ifdef __SANITIZE_ADDRESS__
/// The sanitizer must see each block freed.
constexpr std::size_t most_kept = 0;
#else
/// Enough for a window of launches with many arguments.
constexpr std::size_t most_kept = std::size_t{4} << 20;
#endif

struct free_block {
  free_block* next;
};

/// It has no destructor, so it also serves the destructors that run after the thread's own.
struct block_cache {
  std::array<free_block*, largest_block / size_step + 1> by_steps;
  std::size_t room;
  bool is_open;
};
constinit thread_local block_cache cache{};

struct cache_owner {
  cache_owner() {
    cache.room = most_kept;
    cache.is_open = true;
  }
  cache_owner(const cache_owner&) = delete;
  cache_owner& operator=(const cache_owner&) = delete;
  ~cache_owner() {
    cache.room = 0;
    for (free_block*& first : cache.by_steps) {
      while (first != nullptr) ::operator delete(std::exchange(first, first->next));
    }
  }
};

constexpr std::size_t steps_in(std::size_t size) { return size == 0 ? 1 : (size - 1) / size_step + 1; }

}  // namespace

void* take_block(std::size_t size) {
  if (size > largest_block) return ::operator new(size);
  const std::size_t steps = steps_in(size);
  block_cache& own = cache;
  if (free_block* kept = own.by_steps[steps]) {
    own.by_steps[steps] = kept->next;
    own.room += steps * size_step;
    return kept;
  }
  // A thread that only frees has no use for a cache.
  if (!own.is_open) {
    static thread_local const cache_owner owner;
  }
  return ::operator new(steps * size_step);
}

void give_block(void* block, std::size_t size) noexcept {
  const std::size_t steps = steps_in(size);
  block_cache& own = cache;
  if (size > largest_block || own.room < steps * size_step) return ::operator delete(block);
  own.room -= steps * size_step;
  own.by_steps[steps] = new (block) free_block{own.by_steps[steps]};
}

}  // namespace clmux::common
