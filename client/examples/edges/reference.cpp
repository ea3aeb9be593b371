#include "client/examples/edges/reference.hpp"

#include <algorithm>
#include <cstdlib>
#include <numeric>

namespace edges {
namespace {

using window = std::array<int, 9>;

constexpr window binomial{1, 2, 1, 2, 4, 2, 1, 2, 1};
constexpr window sobel_across{-1, 0, 1, -2, 0, 2, -1, 0, 1};
constexpr window sobel_down{-1, -2, -1, 0, 0, 0, 1, 2, 1};

int weigh(const window& pixels, const window& weights) {
  return std::inner_product(pixels.begin(), pixels.end(), weights.begin(), 0);
}

/// Makes each pixel from the 3 x 3 around it.
template <typename Rule>
picture filter(const picture& input, Rule rule) {
  const auto around = [](std::size_t at, std::size_t size) {
    return std::array{at == 0 ? at : at - 1, at, std::min(at + 1, size - 1)};
  };
  picture output = input;
  for (std::size_t y = 0; y < input.height; ++y) {
    for (std::size_t x = 0; x < input.width; ++x) {
      window pixels{};
      std::size_t next = 0;
      for (const std::size_t row : around(y, input.height)) {
        for (const std::size_t column : around(x, input.width))
          pixels[next++] = input.pixels[row * input.width + column];
      }
      output.pixels[y * input.width + x] = static_cast<std::uint8_t>(rule(pixels));
    }
  }
  return output;
}

}  // namespace

edge_map find_edges_on_host(const picture& input) {
  const picture blurred = filter(input, [](const window& pixels) { return (weigh(pixels, binomial) + 8) / 16; });
  edge_map result{filter(blurred, [](const window& pixels) {
    return std::min(std::abs(weigh(pixels, sobel_across)) + std::abs(weigh(pixels, sobel_down)), 255);
  })};
  for (const std::uint8_t level : result.strength.pixels) ++result.histogram[level];
  return result;
}

}  // namespace edges
