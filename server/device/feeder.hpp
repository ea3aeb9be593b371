#pragma once

#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

#include "common/protocol/channel.hpp"
#include "server/device/batch_lane.hpp"

namespace clmux::server {

/// A thread that does nothing but feed lanes, in turn. A GPU's launch rate is bounded by the time that threads
/// spend in the driver, so all other work is kept off it.
class feeder {
 public:
  /// `lanes` must last until `stop`. It spins for that long before it sleeps.
  void start(std::vector<batch_lane*> lanes, std::chrono::microseconds spin);
  void stop();
  [[nodiscard]] bool spins() const { return m_spin.count() != 0; }
  /// A lane has been given a command.
  void wake() { common::wake_all(m_work); }

 private:
  alignas(common::cache_line) common::wake_word m_work{};
  std::atomic<bool> m_stopping = false;
  std::chrono::microseconds m_spin{};
  std::thread m_thread;
};

}  // namespace clmux::server
