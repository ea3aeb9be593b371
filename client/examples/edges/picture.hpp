#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace edges {

/// Grey levels, row by row.
struct picture {
  std::size_t width = 0;
  std::size_t height = 0;
  std::vector<std::uint8_t> pixels;

  bool operator==(const picture&) const = default;
};

/// How strong an edge each pixel is on, and how many pixels have each strength.
struct edge_map {
  picture strength;
  std::array<std::uint32_t, 256> histogram{};

  bool operator==(const edge_map&) const = default;
};

// These two throw std::runtime_error with one line: the file, the cause and the cure.
/// Reads a PNG or JPEG file.
picture read_picture(const std::string& path);
void write_png(const picture& image, const std::string& path);

/// Discs on a ramp. Each number gives a different picture.
picture draw_sample(unsigned number);

}  // namespace edges
