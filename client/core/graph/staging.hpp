#pragma once

// To stage a node is to plan the transfers that bring its bytes to where it runs. That happens when it becomes
// sendable, since commands need not run in the order of submission. Under the graph's mutex.

#include "client/core/graph/task_graph.hpp"

namespace clmux::detail {

/// Returns whether the node has gained edges, and must wait to be offered again.
bool stage(task_graph& graph, node& offered);

/// Whether it is a device node that only downloads what its link's last worker has saved.
bool is_saved_download(const node& subject);
void download_saved(const node& subject);

}  // namespace clmux::detail
