#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "common/base/pooled.hpp"

namespace clmux::detail {

/// The mutex of a graph and its links, with a queue of what must not happen under it.
///
/// A node is destroyed as it ends, under the mutex. So whoever sees that it has ended knows that the releases of what
/// it held have been sent. Destructors thus run both with and without the mutex, and use the calls below for either
/// case.
class graph_mutex {
 public:
  void lock() {
    m_mutex.lock();
    m_owner.store(std::this_thread::get_id(), std::memory_order_relaxed);
  }
  /// Then does what has been queued.
  void unlock();
  /// Leaves what has been queued for later.
  template <typename Action>
  void unlock_for(Action action) {
    release();
    action();
    lock();
  }
  [[nodiscard]] bool has_queued() const { return !m_calls.empty() || !m_garbage.empty(); }

  template <typename Action>
  decltype(auto) run_locked(Action action) {
    std::unique_lock guard{*this, std::defer_lock};
    if (!is_held_here()) guard.lock();
    return action();
  }
  /// For the user's code.
  void run_unlocked(std::function<void()> call);
  /// For an object whose destructor may run the user's code. Under the mutex.
  void drop_unlocked(std::shared_ptr<const void> object) { m_garbage.push_back(std::move(object)); }

 private:
  [[nodiscard]] bool is_held_here() const {
    return m_owner.load(std::memory_order_relaxed) == std::this_thread::get_id();
  }
  void release() {
    m_owner.store({}, std::memory_order_relaxed);
    m_mutex.unlock();
  }

  std::mutex m_mutex;
  std::atomic<std::thread::id> m_owner;
  std::vector<std::function<void()>> m_calls;
  common::pooled_vector<std::shared_ptr<const void>> m_garbage;
};

inline void graph_mutex::unlock() {
  if (!has_queued()) return release();
  const auto calls = std::exchange(m_calls, {});
  const auto garbage = std::exchange(m_garbage, {});
  release();
  for (const std::function<void()>& call : calls) call();
}

inline void graph_mutex::run_unlocked(std::function<void()> call) {
  is_held_here() ? m_calls.push_back(std::move(call)) : call();
}

}  // namespace clmux::detail
