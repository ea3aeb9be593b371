#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "server/device/command.hpp"
#include "server/shared/activity.hpp"

namespace clmux::server {

/// Longer transfers are cut into pieces. NVIDIA's driver passes memory that is not pinned through a few tens of MiB of
/// its own, and blocks the caller while that is full.
inline constexpr std::size_t max_transfer_piece = std::size_t{8} << 20;

/// What a batch is expected to take at most, and so how late an end may be seen.
inline constexpr std::chrono::microseconds batch_time{250};

/// The device gives its free cores to kernels of a higher rank first. Each priority has two ranks: one for long
/// kernels, and one for the rest.
enum class rank : std::uint8_t {};
constexpr rank rank_of(wire::priority level, bool is_long) {
  return static_cast<rank>(2 * common::raw(level) - (is_long ? 2 : 1));
}
inline constexpr rank usual_rank = rank_of(wire::priority::normal, false);
inline constexpr rank highest_rank = rank_of(wire::priority::high, false);

class lane;

/// A command on another lane, whose end `poll` has not yet reported. Each lane numbers its commands from 0.
struct awaited_command {
  lane* on = nullptr;
  std::uint64_t number = 0;
  /// As for `lane_order::needs`.
  bool is_needed = false;
};

/// A command, as a lane is given it.
struct lane_order {
  /// It lives until `poll` has reported its end.
  const command* work = nullptr;
  /// Which of the lane's earlier commands it needs: bit 0 is the one just before it. If the driver has refused one of
  /// those, it is left out.
  std::uint64_t needs = 0;
  /// What else must end first. Only for a lane that `can_await`, and valid only during `enqueue`.
  std::span<const awaited_command> on_other_lanes;
  /// The ends of commands that are all expected to be over soon may be reported together.
  std::chrono::nanoseconds expected{};
  bool profiled = false;
  /// Its start and its end must be seen apart from those of its neighbours.
  bool unbatched = false;
  /// Its end must be seen without those of later commands.
  bool ends_batch = false;
  /// Other branches may start from the command before it, as it follows a marker there.
  bool follows_marker = false;
  /// No lane has any other command.
  bool alone = false;
  /// Another session has commands on some lane.
  bool has_rivals = false;
  /// Only with `lane_policy::has_ranks`.
  rank precedence = usual_rank;
};
static_assert(lane_depth <= 64);

struct command_end {
  /// 0, or the negative OpenCL status with which it failed or was refused. 0 too if it was left out.
  std::int32_t status = 0;
  std::uint64_t start_ns = 0;
  std::uint64_t end_ns = 0;
  bool estimated = true;
  /// For a kernel that prints: all the text that the driver has written since the last such kernel ended.
  std::string output;
  /// It is a launch that the driver would not take.
  bool was_refused = false;
};

/// One in-order native queue, holding at most `lane_depth` commands. For the dispatch thread only.
class lane {
 public:
  virtual ~lane() = default;

  /// Whether the driver can time its commands.
  [[nodiscard]] virtual bool profiles() const = 0;
  /// Whether the driver can wait here for these, with no risk of waiting for anything else too.
  [[nodiscard]] virtual bool can_await(std::span<const awaited_command> /*commands*/) const { return false; }
  virtual void enqueue(const lane_order& order) = 0;
  /// Until this returns true, the ends of what was enqueued may never be reported. It may return false only without
  /// `is_urgent`, to save the cost of watching for ends that nobody awaits.
  virtual bool flush(bool is_urgent) = 0;
  /// Takes the oldest command, if it has ended. Never waits.
  [[nodiscard]] virtual std::optional<command_end> poll() = 0;
  /// 0, or the status that shows that the context is lost and that `poll` may never report again.
  [[nodiscard]] virtual std::int32_t check_context() = 0;
};

}  // namespace clmux::server
