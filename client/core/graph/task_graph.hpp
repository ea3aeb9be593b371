#pragma once

#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "client/core/graph/node.hpp"

namespace clmux::detail {

/// A host node for the pool.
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
/// It has no thread and never waits. Guarded by the runtime's mutex.
class task_graph {
 public:
  /// Adds edges for the uses of storage that is ordered by use. Nothing starts before `advance`.
  void add(node_request&& request);
  /// For a job that a thread of the pool has taken.
  void begin_host_node(common::node_id id);
  /// For a job that the pool has finished, or a hold that the program has let go.
  void end_host_node(common::node_id id, host_outcome outcome);
  /// Ends a hold so that what needs it does not run. That is no error, and leaves all data as it was.
  void cancel_hold(common::node_id id);
  /// Reads the completions that have come.
  void reap(link& from);
  /// Plans, sends, starts and ends whatever can be.
  void advance(std::span<const std::shared_ptr<link>> links);

  // link_changes.cpp. A link whose worker has gone is paused, and at last resumed or ended.

  void pause(link& left);
  /// Fails with `cause` the nodes that the worker abandoned. It never started the others.
  void take_handover(link& left, const v1::Handover& message, const common::error& cause);
  /// Fails the nodes that were sent, and those that count on the device's memory.
  void lose_worker(link& left, const common::error& cause);
  /// Whether any of its nodes is still to run.
  [[nodiscard]] bool has_nodes_on(const link& through) const;
  /// Sends again what had been sent.
  void resume(link& moved);
  /// Fails the link's nodes, and those that are added for it later.
  void end_link(link& ended, const common::error& cause);

  /// Whether any node is not with a worker, and so may be waiting for a completion to be read.
  [[nodiscard]] bool has_local_nodes() const { return m_nodes.size() > m_sent; }
  /// Null unless it is an unfinished device node.
  [[nodiscard]] const link* link_of(common::node_id id) const;
  void add_unfinished_on(const link& through, dependency_list& into) const;

  // graph_reports.cpp

  [[nodiscard]] v1::PendingGraph describe_pending() const;
  /// Where the spans of host nodes go. Null unless the process is traced.
  link* traced_link = nullptr;

  /// What the caller must act on, and empty.
  std::vector<host_job> jobs;
  std::vector<std::unique_ptr<node>> ended;
  bool has_changed = false;

 private:
  class stager;

  void join_group(node& added);
  void add_edges(node& target, dependency_list& dependencies);
  void consider(node& offered);
  /// Returns whether the node must wait to be offered again.
  bool stage(node& offered);
  void check_usm_writers(node& offered, const use& used);
  void blame_suspects(const node& subject);
  void start_on_host(node& offered);
  void offer_to_worker(node& offered, link& through);
  bool send_backlog(link& through);
  void send(node& ready, link& through);
  void transmit(node& ready, link& through);
  void complete(link& from, const common::completion_record& record);
  /// `own` is the node's own failure, if it had one; otherwise it may have inherited one.
  void end(node& done, std::optional<command_error> own);

  void report_host_span(const node& done);
  [[nodiscard]] v1::PendingCommand::State state_of(const node& subject) const;

  static bool is_saved_download(const node& subject);
  static void download_saved(const node& subject);
  [[nodiscard]] std::vector<node*> sent_on(const link& through) const;
  void end_unanswered(node& sent, std::optional<command_error> own);
  void offer_again(const link& through);

  common::scheduler m_order;
  std::unordered_map<common::node_id, std::unique_ptr<node>> m_nodes;
  std::uint64_t m_last_id = 0;
  std::uint64_t m_sends = 0;
  std::uint32_t m_dropped_spans = 0;
  /// The links' outstanding nodes, added up.
  std::size_t m_sent = 0;
  std::vector<common::completion_record> m_completions;
  /// What a living worker may still write to, with no way to report its end. It must never be used again.
  std::vector<std::shared_ptr<storage>> m_forfeited;
};

}  // namespace clmux::detail
