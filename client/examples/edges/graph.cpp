#include "client/examples/edges/graph.hpp"

#include <algorithm>

#include "client/examples/edges/kernels.hpp"

namespace edges {

edge_finder::edge_finder(const clmux::device& device)
    : m_queue{device}, m_kernels{clmux::build_source(m_queue.get_context(), kernel_source)} {}

edge_map edge_finder::find(const picture& input) {
  using clmux::accessor, clmux::handler, clmux::no_init, clmux::read_only, clmux::read_write, clmux::write_only;
  const clmux::range pixels{input.height, input.width};
  if (!m_space || m_space->original.size() != pixels.size()) m_space.emplace(pixels.size());
  workspace& space = *m_space;
  std::ranges::copy(input.pixels, clmux::host_accessor{space.original, write_only, no_init}.get_pointer());

  // No call here waits, and no order is given: the accessors say which command needs which.
  m_queue.submit([&](handler& h) {
    h.set_args(accessor{space.original, h, read_only}, accessor{space.blurred, h, write_only, no_init});
    h.parallel_for(pixels, m_kernels.get_kernel("blur"));
  });
  m_queue.submit([&](handler& h) {
    h.set_args(accessor{space.blurred, h, read_only}, accessor{space.across, h, write_only, no_init}, 1, 0);
    h.parallel_for(pixels, m_kernels.get_kernel("gradient"));
  });
  m_queue.submit([&](handler& h) {
    h.set_args(accessor{space.blurred, h, read_only}, accessor{space.down, h, write_only, no_init}, 0, 1);
    h.parallel_for(pixels, m_kernels.get_kernel("gradient"));
  });
  m_queue.submit([&](handler& h) {
    h.set_args(accessor{space.across, h, read_only}, accessor{space.down, h, read_only},
               accessor{space.strength, h, write_only, no_init});
    h.parallel_for(pixels, m_kernels.get_kernel("magnitude"));
  });
  m_queue.submit([&](handler& h) { h.fill(accessor{space.histogram, h, write_only, no_init}, 0); });
  m_queue.submit([&](handler& h) {
    h.set_args(accessor{space.strength, h, read_only}, accessor{space.histogram, h, read_write},
               static_cast<int>(input.width));
    h.parallel_for(clmux::range{input.height}, m_kernels.get_kernel("histogram"));
  });

  // A host accessor waits for the commands that write its buffer, and throws if one failed.
  const clmux::host_accessor levels{space.strength, read_only};
  const clmux::host_accessor totals{space.histogram, read_only};
  edge_map result{{input.width, input.height, {levels.get_pointer(), levels.get_pointer() + levels.size()}}};
  std::copy(totals.begin(), totals.end(), result.histogram.begin());
  return result;
}

}  // namespace edges
