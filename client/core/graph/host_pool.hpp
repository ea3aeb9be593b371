#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>

namespace clmux::detail {

/// Runs host nodes. They may wait for each other, so past one thread for each core it grows while
/// tasks are waiting and all its threads seem blocked.
/// Idle threads leave. It must never be destroyed.
class host_pool {
 public:
  /// While this lives, a thread of the pool is in code that may wait for another task.
  class may_block {
   public:
    explicit may_block(host_pool& pool) : m_pool{&pool} { ++m_pool->m_may_be_blocked; }
    may_block(const may_block&) = delete;
    may_block& operator=(const may_block&) = delete;
    ~may_block() { --m_pool->m_may_be_blocked; }

   private:
    host_pool* m_pool;
  };

  /// Any thread. It never waits for a task.
  void post(std::function<void()> task);

 private:
  void add_thread();
  bool await_stall(std::unique_lock<std::mutex>& lock);
  void work();

  std::mutex m_mutex;
  std::condition_variable m_posted;
  std::deque<std::function<void()>> m_tasks;
  std::size_t m_threads = 0;
  std::size_t m_idle = 0;
  std::atomic<std::size_t> m_may_be_blocked = 0;
  std::uint64_t m_started = 0;
  /// Whether a new thread has yet to take its first task. There is at most one.
  bool m_has_newcomer = false;
};

}  // namespace clmux::detail
