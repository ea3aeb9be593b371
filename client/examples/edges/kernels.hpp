#pragma once

namespace edges {

// All in integers, so that every device gives exactly the host's answer.
inline constexpr const char* kernel_source = R"(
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

}  // namespace edges
