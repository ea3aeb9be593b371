#pragma once

#include <mutex>
#include <vector>

#include "server/device/cuda/kernel_calls.hpp"

namespace clmux::server::cuda {

/// A recorded graph as a CUDA graph. Any thread.
class graph : public native_graph {
 public:
  /// Null if a step needs more than one call, or the driver refuses any: the worker then runs the steps itself.
  static std::shared_ptr<graph> create(const context& device, const call_setup& setup, const recorded_graph& recorded);
  graph(const graph&) = delete;
  graph& operator=(const graph&) = delete;
  ~graph();

  status launch(const replay_command& replay, stream_handle stream);

 private:
  graph(const context& device, const call_setup& setup) : m_device{&device}, m_calls{setup} {}

  bool add_node(const recorded_graph::step& step);
  status set_launch(std::size_t step, const launch_command& launch);

  const context* m_device;
  /// The executable needs its nodes to be updated.
  graph_handle m_graph = nullptr;
  std::vector<node_handle> m_nodes;

  /// Guards what follows. An update holds for the launches after it, and leaves earlier ones as they were.
  std::mutex m_mutex;
  executable_handle m_executable = nullptr;
  kernel_calls m_calls;
  /// The steps that no longer have their recorded values.
  std::vector<std::size_t> m_updated;
};

}  // namespace clmux::server::cuda
