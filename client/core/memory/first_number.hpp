#pragma once

#include <atomic>
#include <cstdint>

namespace clmux::detail {

/// The number that an object has on the first link that it was made on, which any thread can read without a lock.
template <typename Id>
class first_number {
 public:
  /// One thread at a time. Only the first call counts.
  void set(std::uint64_t link_serial, Id id) {
    if (m_link.load(std::memory_order_relaxed) != 0) return;
    m_id = id;
    m_link.store(link_serial, std::memory_order_release);
  }
  /// 0 for any other link.
  [[nodiscard]] Id on(std::uint64_t link_serial) const {
    return m_link.load(std::memory_order_acquire) == link_serial ? m_id : Id{};
  }

 private:
  std::atomic<std::uint64_t> m_link = 0;
  Id m_id{};
};

}  // namespace clmux::detail
