#pragma once

#include "client/api/graph_impl.hpp"

namespace clmux::detail {

/// An executable graph. Copies that only the host can do cut it into **stages**, which run one after another; the
/// device's commands in each are one recording. Any thread.
class executable_impl {
 public:
  executable_impl(const std::shared_ptr<graph_impl>& source, bool updatable);

  /// Makes `made`, which so far is one node with no work, a replay.
  void replay(const device_impl& target, const std::shared_ptr<link>& through, bool profiled,
              command_group::nodes& made);
  void update(const std::vector<clmux::node>& changed);
  void update(const graph_impl& other);

 private:
  struct step {
    std::shared_ptr<const graph_command> command;
    std::set<std::size_t> predecessors;
    /// Of its dynamic parameters, by argument.
    std::map<int, std::string> values;
    std::size_t stage = 0;
    /// In its stage's recording.
    std::uint32_t id = 0;
  };

  struct stage {
    /// Null if the device has nothing to do.
    std::shared_ptr<recorded_graph> commands;
    std::vector<use> uses;
    /// The values that have changed since the recording was made, by command and argument.
    std::map<std::pair<std::uint32_t, int>, std::string> updates;
    std::vector<std::shared_ptr<const graph_command>> on_host;
  };

  void require_updatable() const;
  static void take_values(step& changed);
  /// Makes the stages from the steps.
  void arrange();
  [[nodiscard]] node_request device_node(const stage& part, const std::shared_ptr<link>& through, bool profiled) const;

  const device_impl* m_target;
  const std::weak_ptr<graph_impl> m_source;
  const bool m_updatable;
  /// Guarded by the graph's mutex.
  node_ref m_last_replay;

  std::mutex m_mutex;
  std::vector<step> m_steps;
  /// The steps' positions, by their distance from the roots.
  std::vector<std::size_t> m_order;
  std::vector<stage> m_stages;
  /// About what the stages' updates take in a message.
  std::size_t m_update_bytes = 0;
  bool m_prints = false;
};

}  // namespace clmux::detail
