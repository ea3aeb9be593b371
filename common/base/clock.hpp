#pragma once

#include <chrono>
#include <cstdint>

namespace clmux::common {

/// CLOCK_MONOTONIC: the one timebase of every process on the node.
using clock = std::chrono::steady_clock;

inline std::uint64_t to_nanoseconds(clock::time_point time) {
  return static_cast<std::uint64_t>(std::chrono::nanoseconds{time.time_since_epoch()}.count());
}

inline std::uint64_t now_ns() { return to_nanoseconds(clock::now()); }

/// One turn of a spin loop.
inline void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace clmux::common
