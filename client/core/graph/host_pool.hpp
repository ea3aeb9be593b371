#pragma once

#include <atomic>
#include <condition_variable>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>

#include "common/base/clock.hpp"
#include "common/base/result.hpp"

namespace clmux::detail {

/// Runs host nodes. They may wait for each other, so past one thread for each core it grows while
/// tasks are waiting and all its threads seem blocked. Idle threads leave, but for one. It must never be destroyed.
class host_pool {
 public:
  /// While this lives, a thread of the pool is in the program's code. That may wait for another task, and runs under
  /// the program's signal mask, since the processes that it starts inherit that.
  class may_block {
   public:
    explicit may_block(host_pool& pool) : m_pool{&pool} {
      ++m_pool->m_may_be_blocked;
      ::pthread_sigmask(SIG_SETMASK, &m_pool->m_signal_mask, &m_own_mask);
    }
    may_block(const may_block&) = delete;
    may_block& operator=(const may_block&) = delete;
    ~may_block() {
      ::pthread_sigmask(SIG_SETMASK, &m_own_mask, nullptr);
      --m_pool->m_may_be_blocked;
    }

   private:
    host_pool* m_pool;
    sigset_t m_own_mask{};
  };

  // Any thread.

  /// Makes sure of one thread, so that tasks run even if the process can have no other.
  common::result<> start();
  /// It never waits for a task.
  void post(std::function<void()> task);

  /// Asks again for a thread that the system has refused. Returns whether tasks are still waiting for one. If none has
  /// started for ten seconds it says so on standard error, since those that run may be waiting for those that do not.
  bool review(common::clock::time_point now);

 private:
  common::result<> add_thread();
  common::result<> grow();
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
  /// While threads are refused: `m_started`, and since when it has had that value.
  std::optional<std::pair<std::uint64_t, common::clock::time_point>> m_last_progress;
  bool m_has_warned = false;
  /// The program's, when it first used the library.
  sigset_t m_signal_mask{};
};

}  // namespace clmux::detail
