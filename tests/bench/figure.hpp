#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace clmux::bench {

/// Something for each way of reaching the device.
template <typename T>
struct both {
  T direct;
  T clmux;
};

/// A kernel of a chosen length, and the length that profiling then gave it on an idle device.
struct calibration {
  std::string name;
  std::size_t items = 0;
  std::uint32_t steps = 1;
  both<double> microseconds;
};

/// What a figure's ratio, of clmux to direct, should be.
enum class sense { higher, lower, none };

/// One line of the table, with a sample from each run. A kind of tenant that it does not apply to has none.
struct figure {
  std::string title;
  std::string unit;
  sense better = sense::none;
  /// For the ratio, or 0.
  double target = 0;
  both<std::vector<double>> samples;
};

}  // namespace clmux::bench
