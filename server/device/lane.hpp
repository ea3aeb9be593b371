#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "server/activity.hpp"
#include "server/device/command.hpp"

namespace clmux::server {

// NVIDIA's driver passes transfers through a few tens of MiB of its own memory, and blocks the caller while that is
// full.

/// The largest transfer that may be enqueued behind other work, where it might wait for a long kernel.
inline constexpr std::size_t max_pipelined_transfer = std::size_t{16} << 10;
/// Longer transfers are cut into pieces of this size, each enqueued when the last has ended.
inline constexpr std::size_t max_transfer_piece = std::size_t{8} << 20;

struct command_end {
  /// 0, or a negative OpenCL status.
  std::int32_t status = 0;
  std::uint64_t start_ns = 0;
  std::uint64_t end_ns = 0;
  bool estimated = true;
  /// For a kernel that prints: all the text that the driver has written since the last such kernel ended.
  std::string output;
};

/// One in-order native queue, holding at most `lane_depth` commands. The dispatch thread's.
class lane {
 public:
  virtual ~lane() = default;

  /// Whether the driver can time its commands.
  [[nodiscard]] virtual bool profiles() const = 0;
  /// 0, or the status with which the driver refused it. The command must live until `poll` has reported its end.
  [[nodiscard]] virtual std::int32_t enqueue(const command& work, bool profiled) = 0;
  virtual void flush() = 0;
  /// Takes the oldest command, if it has ended. Never waits.
  [[nodiscard]] virtual std::optional<command_end> poll() = 0;
  /// 0, or the status that shows that the context is lost and that `poll` may never report again.
  [[nodiscard]] virtual std::int32_t check_context() = 0;
};

}  // namespace clmux::server
