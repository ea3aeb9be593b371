#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "client/core/graph/host_pool.hpp"
#include "client/core/graph/task_graph.hpp"
#include "common/base/clock.hpp"

namespace clmux::detail {

/// The process's graph, its one mutex, and the threads that keep it moving. Whichever thread holds the mutex does the
/// work that is due, so a waiting thread is woken by the worker itself. The library's own thread watches the sockets,
/// and reaps only when no other would. Any thread; never in a child that is cut off.
class runtime {
 public:
  /// Never destroyed, so that it serves objects in statics to the last.
  static runtime& get();

  /// Holds the mutex, which is never held across a wait or the user's code. Completions are read at its start, and the
  /// graph advances at its end.
  class transaction {
   public:
    transaction();
    transaction(const transaction&) = delete;
    transaction& operator=(const transaction&) = delete;
    ~transaction();

    [[nodiscard]] task_graph& graph() const { return m_runtime->m_graph; }

   private:
    runtime* m_runtime;
    std::unique_lock<std::mutex> m_lock;
  };

  common::result<std::shared_ptr<link>> attach(const std::string& directory, const v1::Device& device);

  node_ref add(node_request&& request);
  /// For a hold that is running.
  void end_hold(const node_state& hold);
  /// Sends an entry that is not a node, unless the link has ended.
  void send(const std::weak_ptr<link>& through, v1::Entry& entry);
  /// Returns once the worker has acted on every entry so far, and on the releases of what ended nodes held.
  void catch_up(const std::shared_ptr<link>& through);
  /// Those of the nodes that are known to have ended.
  std::vector<command_error> take_errors(node_group& from);
  /// The program has dropped something that unfinished nodes hold, so their ends matter even if nobody waits.
  void collect_garbage_promptly();

  using deadline = std::optional<common::clock::time_point>;
  /// Names a node that is still awaited, or none once the wait is over. It runs under the mutex.
  using awaited_node = std::function<common::node_id()>;

  /// These return false if the deadline came first.
  bool wait(const awaited_node& awaited, deadline limit = {});
  bool wait_for_end(const node_state& awaited, deadline limit = {});
  /// For the nodes that it has now: those that other threads add meanwhile do not count, or it might never end.
  bool wait_for_group(const node_group& awaited, deadline limit = {});
  /// Until a host node is running, or any node has ended.
  void wait_for_start(const node_state& awaited);

  /// The node whose task this thread is destroying, if any. It has yet to end, so the thread must not wait for the
  /// graph.
  static common::node_id finishing_host_node();

 private:
  runtime() = default;

  void reap();
  void settle();
  /// Unlocks, and destroys the nodes that have ended.
  void release(std::unique_lock<std::mutex>& lock);
  /// Waits for the threads that are doing so. Without the mutex.
  void await_releases();
  [[nodiscard]] std::shared_ptr<link> link_to_watch(common::node_id awaited) const;
  void run(host_job& job);

  // reconnect.cpp

  [[noreturn]] void watch_sockets();
  void begin_reconnect(const std::shared_ptr<link>& left, const std::shared_ptr<connection>& lost,
                       const disconnection& how);
  /// On a thread of its own, since it waits for the daemon.
  void reconnect(const std::shared_ptr<link>& left, const connection& lost,
                 std::shared_ptr<const handover> saved_state);
  /// Under the mutex.
  void end(const std::shared_ptr<link>& left, const common::error& cause);

  std::mutex m_mutex;
  task_graph m_graph;
  /// Those that have not ended.
  std::vector<std::shared_ptr<link>> m_links;
  std::uint64_t m_places = 0;
  /// The command that ended the last wait. It is freed during the next, where that delays nobody.
  v1::Node m_scrap;
  /// The calls of `release` that are destroying nodes. It rises only under the mutex.
  std::atomic<std::size_t> m_releasing = 0;
  common::wake_word m_released{};
  /// For waits that no worker can end.
  common::wake_word m_local_wake{};
  std::size_t m_local_watchers = 0;
  /// Tells the library's thread, once there is one, that there is a new socket to watch.
  common::descriptor m_doorbell;
  host_pool m_pool;
};

}  // namespace clmux::detail
