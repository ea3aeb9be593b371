#pragma once

#include <chrono>
#include <cstdint>
#include <numeric>
#include <vector>

// The work that both kinds of tenant do.
namespace clmux::bench {

inline constexpr std::size_t items = 1024;

/// Each item steps a random number generator, so its state proves how many steps were taken in all.
inline constexpr const char* kernel_name = "advance";
inline constexpr const char* kernel_source = R"(
kernel void advance(global uint* states, uint steps) {
  uint state = states[get_global_id(0)];
  for (uint step = 0; step < steps; ++step) state = state * 1664525u + 1013904223u;
  states[get_global_id(0)] = state;
}
)";

/// What the buffer holds after this many steps, found by repeated squaring.
inline std::vector<std::uint32_t> states_after(std::uint64_t steps) {
  std::vector<std::uint32_t> states(items);
  std::iota(states.begin(), states.end(), 0);
  std::uint32_t factor = 1664525;
  std::uint32_t addend = 1013904223;
  for (; steps != 0; steps /= 2) {
    if (steps % 2 != 0) {
      for (std::uint32_t& state : states) state = state * factor + addend;
    }
    addend *= factor + 1;
    factor *= factor;
  }
  return states;
}

/// CLOCK_MONOTONIC, which all processes share.
inline std::int64_t now_ns() {
  return std::chrono::nanoseconds{std::chrono::steady_clock::now().time_since_epoch()}.count();
}

}  // namespace clmux::bench
