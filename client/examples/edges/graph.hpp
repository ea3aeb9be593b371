#pragma once

#include <clmux/clmux.hpp>

#include "client/examples/edges/picture.hpp"

namespace edges {

/// Finds edges on a device. The two gradients do not depend on each other, so they can run side by side:
///
///              +-> gradient across -+
///     blur ----+                    +--> magnitude --> histogram
///              +-> gradient down ---+
class edge_finder {
 public:
  explicit edge_finder(const clmux::device& device);
  edge_map find(const picture& input);

 private:
  clmux::queue m_queue;
  clmux::kernel_bundle<> m_kernels;
};

}  // namespace edges
