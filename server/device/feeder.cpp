#include "server/device/feeder.hpp"

#include <pthread.h>

namespace clmux::server {

void feeder::start(std::vector<batch_lane*> lanes, std::chrono::microseconds spin) {
  m_spin = spin;
  m_thread = std::thread{[this, lanes = std::move(lanes)] {
    ::pthread_setname_np(::pthread_self(), "feeder");
    for (;;) {
      const std::uint32_t seen = m_work.changes.load();
      if (m_stopping) return;
      bool fed = false;
      for (batch_lane* each : lanes) fed |= each->feed();
      // A lane may be waiting for another feeder, which then needs a core.
      if (fed && m_spin.count() == 0) std::this_thread::yield();
      if (!fed) common::await_change(m_work, seen, {m_spin}, std::nullopt);
    }
  }};
}

void feeder::stop() {
  m_stopping = true;
  wake();
  if (m_thread.joinable()) m_thread.join();
}

}  // namespace clmux::server
