#include "client/examples/edges/graph.hpp"

#include <algorithm>

namespace edges {
namespace {

// All in integers, so that every device gives exactly the host's answer.
constexpr const char* source = R"(
size_t here(void) { return get_global_id(1) * get_global_size(0) + get_global_id(0); }

// Past the border, the nearest pixel stands in.
int neighbour(global const uchar* image, int right, int down) {
  const int width = get_global_size(0), height = get_global_size(1);
  const int x = clamp((int)get_global_id(0) + right, 0, width - 1);
  const int y = clamp((int)get_global_id(1) + down, 0, height - 1);
  return image[y * width + x];
}

// Three pixels around (x, y), in the direction (dx, dy), weighted 1 2 1.
int smooth(global const uchar* image, int x, int y, int dx, int dy) {
  return neighbour(image, x - dx, y - dy) + 2 * neighbour(image, x, y) + neighbour(image, x + dx, y + dy);
}

kernel void blur(global const uchar* in, global uchar* out) {
  out[here()] = (smooth(in, 0, -1, 1, 0) + 2 * smooth(in, 0, 0, 1, 0) + smooth(in, 0, 1, 1, 0) + 8) / 16;
}

kernel void gradient(global const uchar* in, global short* out, int dx, int dy) {
  out[here()] = smooth(in, dx, dy, dy, dx) - smooth(in, -dx, -dy, dy, dx);
}

kernel void magnitude(global const short* across, global const short* down, global uchar* out) {
  out[here()] = min(abs(across[here()]) + abs(down[here()]), 255);
}

kernel void histogram(global const uchar* in, global uint* totals, int width) {
  uint counts[256] = {0};
  for (int x = 0; x < width; ++x) ++counts[in[get_global_id(0) * width + x]];
  for (int level = 0; level < 256; ++level) {
    if (counts[level] != 0) atomic_add(&totals[level], counts[level]);
  }
}
)";

}  // namespace

edge_finder::edge_finder(const clmux::device& device)
    : m_queue{device}, m_kernels{clmux::build_source(m_queue.get_context(), source)} {}

edge_map edge_finder::find(const picture& input) {
  using clmux::accessor, clmux::handler, clmux::no_init, clmux::read_only, clmux::read_write, clmux::write_only;

  const clmux::range pixels{input.height, input.width};
  const clmux::range count{pixels.size()};
  clmux::buffer<std::uint8_t> original{input.pixels.data(), count}, blurred{count}, strength{count};
  clmux::buffer<std::int16_t> across{count}, down{count};
  clmux::buffer<std::uint32_t> histogram{clmux::range{256}};

  // No call here waits, and no order is given: the accessors say which command needs which.
  m_queue.submit([&](handler& h) {
    h.set_args(accessor{original, h, read_only}, accessor{blurred, h, write_only, no_init});
    h.parallel_for(pixels, m_kernels.get_kernel("blur"));
  });
  m_queue.submit([&](handler& h) {
    h.set_args(accessor{blurred, h, read_only}, accessor{across, h, write_only, no_init}, 1, 0);
    h.parallel_for(pixels, m_kernels.get_kernel("gradient"));
  });
  m_queue.submit([&](handler& h) {
    h.set_args(accessor{blurred, h, read_only}, accessor{down, h, write_only, no_init}, 0, 1);
    h.parallel_for(pixels, m_kernels.get_kernel("gradient"));
  });
  m_queue.submit([&](handler& h) {
    h.set_args(accessor{across, h, read_only}, accessor{down, h, read_only},
               accessor{strength, h, write_only, no_init});
    h.parallel_for(pixels, m_kernels.get_kernel("magnitude"));
  });
  m_queue.submit([&](handler& h) { h.fill(accessor{histogram, h, write_only, no_init}, 0); });
  m_queue.submit([&](handler& h) {
    h.set_args(accessor{strength, h, read_only}, accessor{histogram, h, read_write}, static_cast<int>(input.width));
    h.parallel_for(clmux::range{input.height}, m_kernels.get_kernel("histogram"));
  });

  // A host accessor waits for the commands that write its buffer, and throws if one failed.
  const clmux::host_accessor levels{strength, read_only};
  const clmux::host_accessor totals{histogram, read_only};
  edge_map result{{input.width, input.height, {levels.begin(), levels.end()}}};
  std::copy(totals.begin(), totals.end(), result.histogram.begin());
  return result;
}

}  // namespace edges
