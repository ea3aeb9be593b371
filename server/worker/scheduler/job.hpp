#pragma once

#include <memory>
#include <string_view>

#include "common/protocol/channel_layout.hpp"
#include "server/worker/scheduler/replay.hpp"

namespace clmux::server {

using common::first_internal;
using common::is_internal;

inline bool has_obstacle(const launch_command& launch) { return !launch.program->obstacle_to(launch.kernel).empty(); }

/// A validated node.
struct job {
  common::node_id id{};
  command work;
  bool profiled = false;
  std::string name;
  bool leased = false;
  /// It fails without running.
  bool doomed = false;
  /// `wire::node_header::awaited`.
  bool awaited = false;
  /// Unless null, it has no `work`, and stands for this. Once it is free, its pieces run as internal nodes.
  std::unique_ptr<replay> run;
  /// `v1::Span::after`, while its session is traced.
  std::vector<std::uint64_t> traced_after;
  /// Unless it is internal: its place in its session's `progress_writer`.
  std::uint16_t slot = 0;
  /// Its session's may be lower still.
  wire::priority priority = wire::priority::high;

  // The engine sets these once it is enqueued: on which lane, and when it had nothing left to wait for but the device.
  std::optional<std::uint32_t> lane_index;
  std::uint64_t ready_ns = 0;

  [[nodiscard]] bool is_replay() const { return run || std::holds_alternative<replay_command>(work); }
  /// Its launch, or its replay's first, that `is_chosen` picks; or null.
  template <typename Choice>
  [[nodiscard]] const launch_command* find_launch(Choice is_chosen) const {
    const auto within = [&](const command& any) {
      const auto* launch = std::get_if<launch_command>(&any);
      return launch != nullptr && is_chosen(*launch) ? launch : nullptr;
    };
    if (!is_replay()) return within(work);
    for (const recorded_graph::step& step : (run ? run->graph() : *std::get<replay_command>(work).graph).steps) {
      if (const launch_command* launch = within(step.work)) return launch;
    }
    return nullptr;
  }
  [[nodiscard]] v1::CommandKind kind() const {
    if (std::holds_alternative<launch_command>(work)) return v1::COMMAND_KIND_KERNEL;
    if (std::holds_alternative<copy_command>(work)) return v1::COMMAND_KIND_COPY;
    if (std::holds_alternative<fill_command>(work)) return v1::COMMAND_KIND_FILL;
    const auto* transfer = std::get_if<transfer_command>(&work);
    if (transfer == nullptr) return is_replay() ? v1::COMMAND_KIND_REPLAY : v1::COMMAND_KIND_JOIN;
    return transfer->way == wire::direction::upload ? v1::COMMAND_KIND_UPLOAD : v1::COMMAND_KIND_DOWNLOAD;
  }

  [[nodiscard]] std::uint64_t waiting_ns(const common::completion_record& end) const {
    return lane_index && end.start_ns > ready_ns ? end.start_ns - ready_ns : 0;
  }
};

/// Where the engine reports to one session. It calls while it collects and schedules, and must not be called back.
class session_listener {
 public:
  virtual ~session_listener() = default;

  /// Before the driver is given the job, a piece of it, or a job that follows it. It may come several times.
  virtual void on_start(const job& /*started*/) {}
  /// The job's buffers are released after this returns.
  virtual void on_end(const job& ended, const common::completion_record& record) = 0;
  /// What its kernels have printed. It comes before their ends.
  virtual void on_output(std::string_view text) = 0;
  virtual void on_lease_granted() = 0;
  /// A job is free to start, but that launch has an obstacle or is of a suspect. It waits until the session moves, or
  /// for `engine::stay`.
  virtual void on_obstacle(const launch_command& /*launch*/) {}
  /// See `hold_ups`.
  virtual void on_holding_up() {}
  /// False if more nodes are likely to come before anybody looks for an end.
  [[nodiscard]] virtual bool awaits_ends() const { return true; }
};

}  // namespace clmux::server
