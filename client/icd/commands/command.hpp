#pragma once

#include "client/icd/objects/event.hpp"

namespace clmux::icd {

/// The last three parameters of a clEnqueue call.
struct event_terms {
  cl_uint count;
  const cl_event* awaited;
  cl_event* done;
};

/// The nodes that one clEnqueue call becomes. The graph sees none of them until `submit`. Their edges come from the
/// wait list and the queue alone.
class command {
 public:
  /// Checks the queue and the wait list.
  command(cl_command_queue target, cl_command_type type, const event_terms& events, cl_bool blocking = CL_FALSE);

  [[nodiscard]] context& owner() const { return *m_queue->owner; }
  [[nodiscard]] const std::shared_ptr<detail::link>& link();
  /// Whether `submit` waits for it.
  [[nodiscard]] bool blocks() const { return m_blocks; }
  /// Whether the program can ask for its times.
  [[nodiscard]] bool is_profiled() const { return m_done != nullptr && m_queue->profiles(); }

  /// Adds a node that needs the one added last.
  void then(detail::node_request&& part);
  /// Adds one with only the edges that it has. The first node must come before all others, and the last after.
  void add(detail::node_request&& part);
  [[nodiscard]] detail::node_ref latest() const { return m_parts.back().state; }
  /// The nodes that are added from now on do not count towards its time.
  void stop_timing() { m_timed = latest(); }
  /// What `clmuxctl profile` is to show it as. The first call decides.
  void count_as(v1::CommandKind kind, std::size_t bytes) {
    if (!m_counted) m_counted.emplace(kind, bytes);
  }

  /// With no node, it is a marker.
  void submit();

 private:
  ref<queue> m_queue;
  cl_command_type m_type;
  cl_event* m_done;
  bool m_blocks;
  bool m_has_wait_list;
  detail::dependency_list m_awaited;
  std::shared_ptr<detail::link> m_link;
  common::pooled_vector<detail::node_request> m_parts;
  detail::node_ref m_timed;
  std::optional<std::pair<v1::CommandKind, std::size_t>> m_counted;
};

/// Throws unless there was room for the memory.
template <typename Value>
Value allocated(const context& owner, common::result<Value>&& outcome) {
  const bool is_lost = !outcome && (outcome.error().code == common::error_code::device_lost ||
                                    outcome.error().code == common::error_code::build);
  return owner.value_or_refuse(std::move(outcome), is_lost ? CL_OUT_OF_RESOURCES : CL_MEM_OBJECT_ALLOCATION_FAILURE);
}

}  // namespace clmux::icd
