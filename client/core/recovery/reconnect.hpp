#pragma once

#include "client/core/graph/runtime.hpp"

namespace clmux::detail {

/// Moves a link whose connection has closed to the next worker, or else ends it. That waits for the daemon, and so goes
/// on in a thread of its own, which calls `on_arrival` if the link has a connection again.
void begin_reconnect(runtime& process, const std::shared_ptr<link>& left, const std::shared_ptr<connection>& lost,
                     const disconnection& how, std::function<void()> on_arrival);

}  // namespace clmux::detail
