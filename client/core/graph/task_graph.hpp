#pragma once

#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "client/core/graph/link.hpp"

namespace clmux::detail {

/// A host node's task, to be run without the mutex.
struct host_job {
  common::node_id id{};
  std::function<void()> task;
  /// If not, the task is only destroyed.
  bool runs = true;
};

struct host_outcome {
  std::uint64_t end_ns = 0;
  std::exception_ptr thrown;
  /// What `thrown` says of itself.
  std::string reason;
};

/// Every unfinished node of the process: it decides what must happen, and sends what the workers can finish unaided.
/// It has no thread and never waits. Guarded by its mutex.
class task_graph {
 public:
  using node_table = common::pooled_map<common::node_id, node>;

  explicit task_graph(graph_mutex& guard) : m_mutex{&guard} {}

  /// Adds the node, with edges for its uses of storage that is ordered `by_use`. Nothing starts before `advance`.
  void add(node_request&& request);
  /// For a job that a thread has taken.
  void begin_host_node(common::node_id id);
  /// For a job that has finished, or a hold that the program has let go.
  void end_host_node(common::node_id id, host_outcome outcome);
  /// Ends a hold so that what needs it does not run. That is no error, and leaves all data as it was.
  void cancel_hold(common::node_id id);
  /// Reads the completions that have come.
  void reap(link& from);
  /// Plans, sends, starts and ends whatever can be.
  void advance(std::span<const std::shared_ptr<link>> links);

  [[nodiscard]] node_table& nodes() { return m_nodes; }
  [[nodiscard]] const node_table& nodes() const { return m_nodes; }
  [[nodiscard]] common::node_id last_id() const { return common::node_id{m_last_id}; }

  // For staging and recovery.

  /// For a node that has not started. It may reorder the list.
  void add_edges(node& target, dependency_list& dependencies);
  /// Has a node that has not started considered again, once it is free.
  void defer(node& unstarted) { m_order.defer(unstarted); }
  void complete(link& from, const common::completion_record& record);
  /// Destroys the node. `own` is its own failure, if it had one; otherwise it may have inherited one.
  void end(node& done, std::optional<command_error> own = std::nullopt);

  /// Where the spans of host nodes go. Null unless the process is traced.
  link* traced_link = nullptr;

  // Work for the caller, who must act on it and then empty these.

  /// For the pool.
  std::vector<host_job> jobs;
  /// Copies that are too brief to be worth handing to another thread, but too long to make under the mutex.
  std::deque<host_job> brief_jobs;
  bool has_changed = false;

 private:
  void add_history_edges(node_request& request);
  void join_group(node& added);
  void leave_group(node& done);
  void consider(node& offered);
  void start_on_host(node& offered);
  void send(node& ready, link& through);

  graph_mutex* m_mutex;
  node_table m_nodes;
  common::scheduler<node> m_order;
  std::uint64_t m_last_id = 0;
  std::uint32_t m_dropped_spans = 0;
  /// Reused from call to call, to save allocations.
  std::vector<common::completion_record> m_completions;
};

}  // namespace clmux::detail
