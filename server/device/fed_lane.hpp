#pragma once

#include <memory>

#include "server/device/feeder.hpp"

namespace clmux::server {

/// Gives a `batch_lane` to a feeder's thread.
template <typename Lane>
class fed_lane : public Lane {
 public:
  template <typename... Args>
  explicit fed_lane(std::shared_ptr<feeder> thread, Args&&... args)
      : Lane{std::forward<Args>(args)...}, m_feeder{std::move(thread)} {}
  fed_lane(const fed_lane&) = delete;
  fed_lane& operator=(const fed_lane&) = delete;
  ~fed_lane() override { m_feeder->stop(); }

  void enqueue(const lane_order& order) override {
    constexpr std::uint64_t lone_streak = 4;
    // A driver is slower for a while after each change of calling thread. So the dispatch thread calls it directly only
    // after many commands have come one at a time.
    m_lone_commands = order.alone ? m_lone_commands + 1 : 0;
    if (m_lone_commands > lone_streak) return this->feed_at_once(order);
    Lane::enqueue(order);
    m_feeder->wake();
  }

  /// Watching for a batch's end costs as much as a command, and leaves the device idle for a moment.
  bool flush(bool is_urgent) override {
    if (!is_urgent && m_feeder->spins()) return false;
    this->close_batch();
    m_feeder->wake();
    return true;
  }

 private:
  /// For the dispatch thread only.
  alignas(common::cache_line) std::uint64_t m_lone_commands = 0;
  std::shared_ptr<feeder> m_feeder;
};

}  // namespace clmux::server
