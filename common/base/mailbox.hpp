#pragma once

#include <condition_variable>
#include <mutex>
#include <utility>
#include <vector>

namespace clmux::common {

/// Hands items from any thread to one that waits for them. Putting never waits for the taker.
template <typename Item>
class mailbox {
 public:
  /// Returns how many are now waiting. After `close` the item is dropped.
  std::size_t put(Item item) {
    const std::lock_guard lock{m_mutex};
    if (!m_closed) m_items.push_back(std::move(item));
    m_changed.notify_one();
    return m_items.size();
  }

  /// Waits for items, and takes all that there are. Empty once it is closed and drained.
  std::vector<Item> take_all() {
    std::unique_lock lock{m_mutex};
    m_changed.wait(lock, [&] { return m_closed || !m_items.empty(); });
    return std::exchange(m_items, {});
  }

  void close() {
    const std::lock_guard lock{m_mutex};
    m_closed = true;
    m_changed.notify_all();
  }

 private:
  std::mutex m_mutex;
  std::condition_variable m_changed;
  std::vector<Item> m_items;
  bool m_closed = false;
};

}  // namespace clmux::common
