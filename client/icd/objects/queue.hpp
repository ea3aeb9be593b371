#pragma once

#include "client/icd/objects/context.hpp"

namespace clmux::icd {

/// It only gives edges to its commands: the worker chooses the native queues.
class queue : public object<queue, cl_command_queue, CL_INVALID_COMMAND_QUEUE> {
 public:
  enum class role : std::uint8_t {
    ordinary,
    /// These two follow all earlier commands if their wait lists are empty.
    marker,
    barrier,
  };

  queue(context& home, cl_command_queue_properties chosen, std::vector<cl_queue_properties> given, wire::priority hint)
      : owner{&home}, flags{chosen}, properties{std::move(given)}, most_priority{hint} {
    commands->refusals = home.refusals;
    commands->refusals_told = home.refusals->count;
  }

  [[nodiscard]] bool profiles() const { return (flags & CL_QUEUE_PROFILING_ENABLE) != 0; }
  /// Adds what a new command must follow, and records its last node. Under the graph's mutex.
  void place(role kind, bool has_wait_list, const detail::node_ref& last, detail::dependency_list& into);
  /// Reports the commands that have failed since the last call, and returns whether there were any. Every wait asks,
  /// since programs take the end of one command to mean that the earlier ones have worked.
  bool take_failures();

  const ref<context> owner;
  const cl_command_queue_properties flags;
  const std::vector<cl_queue_properties> properties;
  const wire::priority most_priority;
  const std::shared_ptr<detail::node_group> commands = std::make_shared<detail::node_group>();

 private:
  // Guarded by the graph's mutex.

  /// What every new command follows. In order, that is the latest command.
  detail::node_ref m_barrier;
  /// Out of order: the commands that no marker yet follows.
  detail::node_list m_unmarked;
};

}  // namespace clmux::icd
