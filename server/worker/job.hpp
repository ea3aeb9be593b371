#pragma once

#include <memory>
#include <string_view>

#include "common/channel_layout.hpp"
#include "server/worker/replay.hpp"

namespace clmux::server {

/// The worker numbers from here the nodes that it adds for its own purposes. The client hears nothing of them.
inline constexpr common::node_id first_internal{std::uint64_t{1} << 63};
constexpr bool is_internal(common::node_id node) { return node >= first_internal; }

/// A validated node.
struct job {
  common::node_id id{};
  command work;
  bool profiled = false;
  std::string name;
  bool leased = false;
  /// It fails without running.
  bool doomed = false;
  /// Unless null, it has no `work`, and stands for this. Once it is free, its pieces run as internal nodes.
  std::unique_ptr<replay> run;
};

/// Where the engine reports to one session. It calls from within `advance`, and must not be called back.
class session_listener {
 public:
  virtual ~session_listener() = default;

  /// The job's buffers are released after this returns.
  virtual void on_end(const job& ended, const common::completion_record& record) = 0;
  /// What its kernels have printed. It comes before their ends.
  virtual void on_output(std::string_view text) = 0;
  virtual void on_lease_granted() = 0;
};

}  // namespace clmux::server
