#pragma once

#include <memory>

#include "client/api/errors.hpp"
#include "clmux/event.hpp"

namespace clmux::detail {

class graph_impl;

/// Where a recording queue has put a command.
struct recorded_as {
  std::weak_ptr<graph_impl> graph;
  std::size_t position = 0;
};

struct event_impl : node_state {
  /// Null for a command that runs.
  std::unique_ptr<const recorded_as> recorded;
  std::weak_ptr<error_sink> queue;
  /// 0 unless its queue profiles.
  std::uint64_t submit_ns = 0;
  /// Where a command became two nodes and this event is the second's: the first node, and whether the command's time
  /// ends with it.
  node_ref first;
  bool ends_with_first = false;
};

}  // namespace clmux::detail
