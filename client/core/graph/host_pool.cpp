#include "client/core/graph/host_pool.hpp"

#include <chrono>
#include <system_error>
#include <thread>
#include <utility>

namespace clmux::detail {
namespace {

constexpr std::chrono::milliseconds stall_time{1};
constexpr std::chrono::seconds idle_time{10};

}  // namespace

void host_pool::post(std::function<void()> task) {
  const std::lock_guard lock{m_mutex};
  m_tasks.push_back(std::move(task));
  m_posted.notify_one();
  add_thread();
}

void host_pool::add_thread() {
  if (m_tasks.size() <= m_idle || m_has_newcomer) return;
  try {
    std::thread{[this] { work(); }}.detach();
    ++m_threads;
    m_has_newcomer = true;
  } catch (const std::system_error&) {
    // At the system's limit, the threads that exist take the tasks in turn.
    if (m_threads == 0) std::terminate();
  }
}

/// False if the waiting tasks have all started meanwhile. A thread that waits for the graph's mutex is not blocked.
bool host_pool::await_stall(std::unique_lock<std::mutex>& lock) {
  static const std::size_t cores = std::thread::hardware_concurrency();
  if (m_threads <= cores) return true;
  while (!m_tasks.empty()) {
    const std::uint64_t before = m_started;
    lock.unlock();
    std::this_thread::sleep_for(stall_time);
    lock.lock();
    if (m_started == before && m_may_be_blocked + 1 >= m_threads) return true;
  }
  return false;
}

void host_pool::work() {
  std::unique_lock lock{m_mutex};
  const bool is_needed = await_stall(lock);
  m_has_newcomer = false;
  while (is_needed) {
    ++m_idle;
    const bool has_task = m_posted.wait_for(lock, idle_time, [&] { return !m_tasks.empty(); });
    --m_idle;
    if (!has_task) break;
    std::function<void()> task = std::move(m_tasks.front());
    m_tasks.pop_front();
    ++m_started;
    add_thread();
    lock.unlock();
    std::exchange(task, nullptr)();
    lock.lock();
  }
  --m_threads;
}

}  // namespace clmux::detail
