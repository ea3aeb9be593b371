#pragma once

#include <string>
#include <vector>

#include "tests/support/daemon.hpp"

namespace clmux::bench {

struct loop_settings {
  /// All of them, if empty.
  std::vector<std::string> names;
  /// Each is 1 or 8.
  std::vector<std::size_t> processes{1, 8};
  int runs = 5;
  double seconds = 1;
  /// A small scratch buffer, only to see that the loops work.
  bool small = false;
};

/// Measures the loops directly and through `server`, prints the table as it grows, and returns the same as JSON.
/// A wrong result or a dead tenant throws.
std::string compare_loops(const loop_settings& chosen, const test::daemon& server);

}  // namespace clmux::bench
