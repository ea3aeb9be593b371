#pragma once

// What the graph tells a worker that asks, for traces and for `clmuxctl why`. Under the graph's mutex.

#include "client/core/graph/task_graph.hpp"

namespace clmux::detail {

/// For a node that has ended: its own span if no worker has seen it, and that of the `whole_command` that it completes.
/// `dropped` counts the spans that could not be sent since the last that was.
void report_spans(link& traced, const node& done, std::uint32_t& dropped);

/// For a link that has just been made, after a wait since `start_ns`.
void report_start(link& made, std::uint64_t start_ns);

v1::PendingGraph describe_pending(const task_graph& graph);

// These two need no mutex.

/// Whether `clmuxctl profile` has started this process.
bool is_being_profiled();
/// If so, has these nodes timed and reported as one command. The first comes before the others, and the last after.
void mark_as_whole(std::span<node_request> parts, v1::CommandKind kind, std::size_t bytes);
/// Likewise for a command of one node or two.
void mark_as_whole(node_request& first, node_request& last, v1::CommandKind kind, std::size_t bytes);

}  // namespace clmux::detail
