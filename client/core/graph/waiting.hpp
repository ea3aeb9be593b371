#pragma once

// How a thread waits for nodes. Without the graph's mutex. Those that return a bool give false if the deadline came
// first.

#include "client/core/graph/runtime.hpp"

namespace clmux::detail {

bool wait_for_end(runtime& process, const node_state& awaited, runtime::deadline limit = {});
/// Waits for the nodes that the group has now. Nodes that other threads add meanwhile do not count, or the wait might
/// never end.
bool wait_for_group(runtime& process, const node_group& awaited, runtime::deadline limit = {});
/// Until a host node is running, or any node has ended.
void wait_for_start(runtime& process, const node_state& awaited);

/// Returns once the worker has acted on every entry so far. Those include the releases of what ended nodes held.
void catch_up(runtime& process, const std::shared_ptr<link>& through);

/// Waits until a node has ended that held storage which the program has dropped. False if there is none, or if it waits
/// for something that only the program can do.
bool wait_for_garbage(runtime& process);

}  // namespace clmux::detail
