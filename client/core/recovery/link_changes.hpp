#pragma once

// What becomes of a link's nodes when its worker goes. The link is paused, and at last resumed or ended. Under the
// graph's mutex.

#include "client/core/graph/task_graph.hpp"
#include "common/protocol/progress_layout.hpp"

namespace clmux::detail {

void pause_link(task_graph& graph, link& left);
/// Fails with `cause` the nodes that the worker abandoned. It never started the others.
void take_handover(task_graph& graph, link& left, const v1::Handover& message, const common::error& cause);
/// For a worker that has died. Ends the nodes that had succeeded, and fails with `cause` those that may have run.
/// Returns whether the others can be trusted never to have started. `record` may be null.
bool take_progress(task_graph& graph, link& left, const common::progress_layout* record, const common::error& cause);
/// Fails the nodes that were sent, and those that count on the device's memory.
void lose_worker(task_graph& graph, link& left, const common::error& cause);
/// Whether any of its nodes is still to run.
bool has_nodes_on(const task_graph& graph, const link& through);
/// Sends again what had been sent.
void resume_link(task_graph& graph, link& moved);
/// Fails the link's nodes, and those that are added for it later.
void end_link(task_graph& graph, link& ended, const common::error& cause);

}  // namespace clmux::detail
