#pragma once

// Memory that the program has freed is kept for a moment, since it may soon want the same again. The library's own
// thread gives back what has then gone unused.

#include <atomic>
#include <chrono>

namespace clmux::detail {

/// How often that thread looks while anything is kept, and for how long things are.
inline constexpr std::chrono::milliseconds trim_interval{100};
inline constexpr std::chrono::milliseconds spare_keep_time{400};
inline constexpr std::chrono::milliseconds segment_keep_time{600};

/// The thread clears it before it looks.
inline std::atomic<bool> is_trim_requested = false;
/// Wakes the thread. Null until there is one.
inline std::atomic<void (*)()> wake_trimmer = nullptr;

/// Any thread, under any lock.
inline void request_trim() {
  if (is_trim_requested.load() || is_trim_requested.exchange(true)) return;
  if (void (*wake)() = wake_trimmer.load()) wake();
}

}  // namespace clmux::detail
