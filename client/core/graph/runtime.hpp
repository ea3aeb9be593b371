#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "client/core/graph/host_pool.hpp"
#include "client/core/graph/task_graph.hpp"
#include "common/base/clock.hpp"

namespace clmux::detail {

/// The process's graph, its links and their one mutex. Whichever thread holds the mutex does the work that is due, so a
/// waiting thread is woken by the worker itself. Any thread; never if `is_cut_off`.
class runtime {
 public:
  /// The process's. It is never destroyed, so that it serves objects in statics to the last.
  static runtime& get();

  using deadline = std::optional<common::clock::time_point>;

  /// Holds the mutex, which is never held across a wait or the user's code. Completions are read at its start, and the
  /// graph advances at its end.
  class transaction {
   public:
    explicit transaction(runtime& owner = get());
    transaction(const transaction&) = delete;
    transaction& operator=(const transaction&) = delete;
    ~transaction();

    [[nodiscard]] task_graph& graph() const { return m_runtime->m_graph; }
    /// Those that have not ended.
    [[nodiscard]] std::vector<std::shared_ptr<link>>& links() const { return m_runtime->m_links; }
    /// Returns a `place` that has not been used before.
    [[nodiscard]] place new_place() const { return place{++m_runtime->m_places}; }

    /// Advances the graph now. Other threads may have the mutex meanwhile.
    void settle() const { m_runtime->settle(); }
    /// After `settle`, gives the mutex up until something may have changed, and reads the completions again. If
    /// `watched` is not null, this thread is the one that its worker wakes.
    void sleep(const std::shared_ptr<link>& watched, deadline limit) const { m_runtime->sleep(watched, limit); }

   private:
    runtime* m_runtime;
  };

  graph_mutex& mutex() { return m_mutex; }
  host_pool& pool() { return m_pool; }
  std::shared_ptr<link> add_link(std::unique_ptr<session> remote);

  node_ref add(node_request&& request);
  /// For a hold that is running.
  void end_hold(const node_state& hold);
  /// Those of the nodes that are known to have ended, and other queues' refusals that the program has not been told of.
  std::vector<command_error> take_errors(node_group& from);

  /// Notes that the program has released something that unfinished nodes still hold. Their completions must then be
  /// read even if nobody waits: from time to time, or with `promptly` as soon as they come.
  void note_garbage(bool promptly = false);
  /// Reads completions, and releases the spare buffers that were set aside before that time. Returns whether a later
  /// call could release more.
  bool trim(common::clock::time_point stale_before);

  /// The node whose task this thread is destroying, if any. It has yet to end, so the thread must not wait for the
  /// graph.
  static common::node_id finishing_host_node();

 private:
  void reap();
  void settle();
  /// Asks for a Notice of the completions that matter and that no thread is waiting for. Returns whether any had come.
  bool request_notices();
  void wake_waiters();
  void sleep(const std::shared_ptr<link>& watched, deadline limit);
  void run(host_job& job);

  graph_mutex m_mutex;
  task_graph m_graph{m_mutex};
  std::vector<std::shared_ptr<link>> m_links;
  std::uint64_t m_places = 0;
  /// Whether the library's thread reads completions now and then, and whether it reads them as they come. Both last
  /// until the graph is empty.
  std::atomic<bool> m_polls_ends = false;
  bool m_collects_promptly = false;
  /// For waits that no worker can end.
  common::wake_word m_local_wake{};
  std::size_t m_local_watchers = 0;
  host_pool m_pool;
};

}  // namespace clmux::detail
