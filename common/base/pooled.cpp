#include "common/base/pooled.hpp"

#include <utility>

namespace clmux::common {

void* block_cache::allocate(std::size_t size) {
#ifndef __SANITIZE_ADDRESS__  // The sanitizer must see each block freed.
  struct closer {
    ~closer() {
      thread_blocks.m_room = 0;
      for (free_block*& first : thread_blocks.m_by_steps) {
        while (first != nullptr) ::operator delete(std::exchange(first, first->next));
      }
    }
  };
  if (!std::exchange(m_is_open, true)) {
    static thread_local const closer at_exit;
    // Enough for a window of launches with many arguments.
    m_room = std::size_t{4} << 20;
  }
#endif
  return ::operator new(size);
}

}  // namespace clmux::common
