#pragma once

// Memory for what each command needs and soon frees. A thread keeps the blocks that it has freed and uses them again,
// so a steady stream of commands never reaches malloc. Unlike the pools of the standard library and Boost, this takes
// no lock, and any thread may free a block.

#include <cstddef>
#include <functional>
#include <memory>
#include <unordered_map>
#include <vector>

namespace clmux::common {

[[nodiscard]] void* take_block(std::size_t size);
void give_block(void* block, std::size_t size) noexcept;

template <typename T>
struct pooled {
  using value_type = T;

  pooled() = default;
  template <typename Other>
  pooled(const pooled<Other>& /*other*/) {}

  // NOLINTBEGIN(bugprone-sizeof-expression): T may be a pointer.
  [[nodiscard]] T* allocate(std::size_t count) { return static_cast<T*>(take_block(count * sizeof(T))); }
  void deallocate(T* first, std::size_t count) noexcept { give_block(first, count * sizeof(T)); }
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
