#pragma once

#include <optional>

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
  /// Kept while pictures have the same size, since a new buffer costs a call to the daemon.
  struct workspace {
    explicit workspace(std::size_t pixels)
        : original{pixels}, blurred{pixels}, strength{pixels}, across{pixels}, down{pixels} {}

    clmux::buffer<std::uint8_t> original, blurred, strength;
    clmux::buffer<std::int16_t> across, down;
    clmux::buffer<std::uint32_t> histogram{256};
  };

  clmux::queue m_queue;
  clmux::kernel_bundle<> m_kernels;
  std::optional<workspace> m_space;
};

}  // namespace edges
