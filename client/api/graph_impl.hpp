#pragma once

#include <deque>
#include <map>

#include "client/api/command_group.hpp"
#include "client/api/device_impl.hpp"
#include "client/core/commands/recorded_graph.hpp"
#include "clmux/graph.hpp"

namespace clmux::detail {

struct parameter_impl {
  [[nodiscard]] std::string get() const {
    const std::lock_guard lock{mutex};
    return value;
  }

  mutable std::mutex mutex;
  std::string value;
};

/// What a node of a recorded graph does. It never changes: an update puts another in its place.
struct graph_command {
  /// For the device, unless `on_host` is set.
  portable_command work;
  /// A copy or a fill that the device cannot do.
  std::function<void()> on_host;
  bool stages_late = false;
  std::vector<use> uses;
  /// By argument.
  std::map<int, std::shared_ptr<parameter_impl>> parameters;
};

/// What a command group gives a graph.
struct captured_group {
  std::shared_ptr<const graph_command> command;
  std::vector<recorded_as> after;
  std::vector<std::shared_ptr<buffer_data>> buffers;
};

/// A node of a modifiable graph. The graph stores it and guards it with its mutex. A handle to the node keeps the graph
/// alive.
struct graph_node {
  graph_impl* graph;
  std::size_t position;
  std::shared_ptr<const graph_command> command;
  std::set<std::size_t> predecessors;
  std::set<std::size_t> successors;
};

/// The graph that is recording a queue, if any. It is a part of that queue.
class recording_slot {
 public:
  [[nodiscard]] std::shared_ptr<graph_impl> graph() const;
  /// False if another graph has it.
  bool take(const std::shared_ptr<graph_impl>& recorder);
  void release();

 private:
  /// Lets a queue that is not being recorded skip the mutex.
  std::atomic<bool> m_is_taken = false;
  mutable std::mutex m_mutex;
  std::weak_ptr<graph_impl> m_graph;
};

std::shared_ptr<recording_slot> recording_slot_of(const queue& owner);

/// A modifiable graph. Any thread.
class graph_impl : public std::enable_shared_from_this<graph_impl> {
 public:
  graph_impl(const device_impl& device, property_list given) : target{device}, m_properties{std::move(given)} {}

  const device_impl& target;

  clmux::node add(const std::function<void(handler&)>& describe, const std::vector<clmux::node>& earlier_nodes,
                  bool after_leaves);
  event record(const queue& recorded, const std::function<void(handler&)>& describe);
  void make_edge(const graph_node& from, const graph_node& to);

  void begin_recording(const queue& recorded);
  /// Null stands for every queue.
  void end_recording(const queue* recorded);

  /// The nodes as they are now.
  [[nodiscard]] std::vector<graph_node> snapshot() const;
  /// Calls `use(node)` under the mutex.
  template <typename Use>
  auto with_node(std::size_t position, Use use) {
    const std::lock_guard lock{m_mutex};
    return use(m_nodes.at(position));
  }
  [[nodiscard]] clmux::node handle_to(std::size_t position);

 private:
  struct recorded_queue {
    bool is_recording = false;
    /// Of an in-order queue.
    std::optional<std::size_t> last;
  };

  [[nodiscard]] captured_group capture(const std::function<void(handler&)>& describe) const;
  // Under the mutex.
  std::size_t insert(captured_group captured, std::set<std::size_t> after);
  [[nodiscard]] bool reaches(std::size_t from, std::size_t to) const;

  const property_list m_properties;
  std::atomic<std::size_t> m_recording_queues = 0;

  mutable std::mutex m_mutex;
  std::deque<graph_node> m_nodes;
  std::set<std::size_t> m_leaves;
  /// Its node ids are positions.
  std::map<std::shared_ptr<storage>, access_history> m_histories;
  std::map<std::weak_ptr<recording_slot>, recorded_queue, std::owner_less<>> m_queues;
};

}  // namespace clmux::detail
