#pragma once

// What the graph tells a worker that asks, for traces and for `clmuxctl why`. Under the graph's mutex.

#include "client/core/graph/task_graph.hpp"

namespace clmux::detail {

/// `dropped` counts the spans that could not be sent since the last that was.
void report_host_span(link& traced, const node& done, std::uint32_t& dropped);

v1::PendingGraph describe_pending(const task_graph& graph);

}  // namespace clmux::detail
