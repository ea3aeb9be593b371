#pragma once

#include <algorithm>
#include <vector>

#include "clmux/v1/trace.pb.h"
#include "common/base/ids.hpp"

namespace clmux::common {

/// The most predecessors that a span or a pending command names.
inline constexpr int max_named_predecessors = 32;

/// Lists the oldest of `nodes`, as far as they fit in one entry. `describe` is given each id, and its command to fill.
template <typename Describe>
v1::PendingGraph list_oldest(std::vector<node_id> nodes, Describe describe) {
  constexpr std::size_t most_bytes = std::size_t{48} << 10;
  constexpr std::size_t most_nodes = 1000;
  constexpr std::size_t framing = 4;
  const auto end = nodes.begin() + static_cast<std::ptrdiff_t>(std::min(nodes.size(), most_nodes));
  std::partial_sort(nodes.begin(), end, nodes.end());

  v1::PendingGraph graph;
  std::size_t bytes = 0;
  for (auto node = nodes.begin(); node != end && bytes < most_bytes; ++node) {
    v1::PendingCommand& command = *graph.add_commands();
    command.set_node(raw(*node));
    describe(*node, command);
    bytes += command.ByteSizeLong() + framing;
  }
  graph.set_omitted(nodes.size() - static_cast<std::size_t>(graph.commands_size()));
  return graph;
}

}  // namespace clmux::common
