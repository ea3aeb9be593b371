#pragma once

#include <chrono>
#include <cstdint>
#include <numeric>
#include <stdexcept>
#include <vector>

// The work that both kinds of tenant do.
namespace clmux::bench {

inline constexpr std::size_t usual_items = 1024;
/// The recorded graph has this many rounds: one kernel over all the items, then one over each part of them.
inline constexpr std::size_t graph_rounds = 20;
inline constexpr std::size_t graph_branches = 4;

/// Each item steps a random number generator, so its state proves how many steps were taken in all.
inline constexpr const char* kernel_name = "advance";
inline constexpr const char* kernel_source = R"(
kernel void advance(global uint* states, uint steps) {
  uint state = states[get_global_id(0)];
  for (uint step = 0; step < steps; ++step) state = state * 1664525u + 1013904223u;
  states[get_global_id(0)] = state;
}
)";

/// What a number of steps does to a state, found by repeated squaring. Item `i` starts with the state `i`.
class leap {
 public:
  explicit leap(std::uint64_t steps) {
    for (std::uint32_t factor = 1664525, addend = 1013904223; steps != 0; steps /= 2) {
      if (steps % 2 != 0) {
        m_factor *= factor;
        m_addend = m_addend * factor + addend;
      }
      addend *= factor + 1;
      factor *= factor;
    }
  }

  /// Throws unless every item has taken the steps.
  void check(const std::uint32_t* states, std::size_t items) const {
    std::uint32_t differences = 0;
    for (std::uint32_t item = 0; item < items; ++item) differences |= states[item] ^ (item * m_factor + m_addend);
    if (differences != 0) throw std::runtime_error{"a wrong result"};
  }

 private:
  std::uint32_t m_factor = 1;
  std::uint32_t m_addend = 0;
};

inline std::vector<std::uint32_t> first_states(std::size_t items) {
  std::vector<std::uint32_t> states(items);
  std::iota(states.begin(), states.end(), 0);
  return states;
}

/// CLOCK_MONOTONIC, which all processes share.
inline std::int64_t now_ns() {
  return std::chrono::nanoseconds{std::chrono::steady_clock::now().time_since_epoch()}.count();
}

}  // namespace clmux::bench
