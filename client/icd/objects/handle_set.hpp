#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <unordered_set>

namespace clmux::icd {

/// The objects of one kind that exist, for bytes that may or may not be a handle: a binary need not say which of a
/// kernel's arguments are. Any thread.
template <typename Handle>
class handle_set {
 public:
  /// Never destroyed: programs release objects from their statics.
  static handle_set& get() {
    static auto& instance = *new handle_set;
    return instance;
  }

  void add(Handle made) {
    const std::lock_guard lock{m_mutex};
    m_handles.insert(made);
  }
  void remove(Handle destroyed) {
    const std::lock_guard lock{m_mutex};
    m_handles.erase(destroyed);
    ++m_removals;
  }
  /// While this stays the same, a handle that was one is still the same object's.
  [[nodiscard]] std::uint64_t removals() const { return m_removals.load(std::memory_order_relaxed); }
  [[nodiscard]] bool contains(Handle given) {
    const std::lock_guard lock{m_mutex};
    return m_handles.contains(given);
  }

 private:
  std::mutex m_mutex;
  std::unordered_set<Handle> m_handles;
  std::atomic<std::uint64_t> m_removals = 0;
};

}  // namespace clmux::icd
