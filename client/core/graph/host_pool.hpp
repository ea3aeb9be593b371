#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>

namespace clmux::detail {

/// Runs host nodes. They may wait for each other, so it grows whenever tasks are waiting and none is being started.
/// Idle threads leave. It must never be destroyed.
class host_pool {
 public:
  /// Any thread. It never waits for a task.
  void post(std::function<void()> task);

 private:
  void add_thread();
  void await_stall(std::unique_lock<std::mutex>& lock);
  void work();

  std::mutex m_mutex;
  std::condition_variable m_posted;
  std::deque<std::function<void()>> m_tasks;
  std::size_t m_threads = 0;
  std::size_t m_idle = 0;
  std::uint64_t m_started = 0;
  /// Whether a new thread has yet to take its first task. There is at most one.
  bool m_has_newcomer = false;
};

}  // namespace clmux::detail
