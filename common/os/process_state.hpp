#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>

namespace clmux::common {

struct process_state {
  std::string name;
  bool zombie = false;
  /// By a signal, and not by a debugger.
  bool stopped = false;
  /// In clock ticks since the boot.
  std::uint64_t started = 0;
  pid_t parent = 0;
  std::uint64_t cpu_time_ns = 0;
  std::uint64_t resident_bytes = 0;
};

/// Nothing if the process has gone, or is out of sight.
std::optional<process_state> look_up_process(pid_t pid);

inline bool is_stopped(pid_t pid) { return look_up_process(pid).value_or(process_state{}).stopped; }

}  // namespace clmux::common
