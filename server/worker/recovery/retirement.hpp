#pragma once

#include <functional>

#include "server/worker/dispatcher.hpp"
#include "server/worker/recovery/watchdog.hpp"

namespace clmux::server {

struct retirement {
  retirement_cause cause;
  common::clock::duration drain_time{};
  /// Tells the supervisor that the worker is leaving, and is not stuck.
  std::function<void()> report_progress;
};

/// Stops enqueuing, waits for what the driver has, saves the sessions' buffers, and sends each its `v1::Handover`.
/// Only the exit may follow. False if the dispatch thread did not answer in time, and some got none.
[[nodiscard]] bool hand_over(const retirement& plan, dispatcher& dispatch, const watchdog& watcher);

}  // namespace clmux::server
