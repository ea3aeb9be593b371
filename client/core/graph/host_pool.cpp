#include "client/core/graph/host_pool.hpp"

#include <chrono>
#include <cstdio>
#include <thread>
#include <utility>

#include "client/core/memory/trimming.hpp"
#include "common/os/thread.hpp"

namespace clmux::detail {
namespace {

constexpr std::chrono::milliseconds stall_time{1};
constexpr std::chrono::seconds idle_time{10};
constexpr std::chrono::seconds starving_time{10};

}  // namespace

common::result<> host_pool::start() {
  const std::lock_guard lock{m_mutex};
  if (m_threads != 0) return {};
  ::pthread_sigmask(SIG_BLOCK, nullptr, &m_signal_mask);
  return add_thread();
}

void host_pool::post(std::function<void()> task) {
  const std::lock_guard lock{m_mutex};
  m_tasks.push_back(std::move(task));
  m_posted.notify_one();
  static_cast<void>(grow());
}

bool host_pool::review(common::clock::time_point now) {
  std::unique_lock lock{m_mutex};
  const common::result<> grown = grow();
  if (grown) {
    m_last_progress.reset();
    return false;
  }
  if (!m_last_progress || m_last_progress->first != m_started) m_last_progress = {m_started, now};
  if (now - m_last_progress->second < starving_time || std::exchange(m_has_warned, true)) return true;
  lock.unlock();
  std::fprintf(stderr, "clmux: host tasks or callbacks are waiting for a thread: %s\n", grown.error().message.c_str());
  return true;
}

common::result<> host_pool::add_thread() {
  return common::start_thread("clmux-host", [this] { work(); }).map([this] {
    ++m_threads;
    m_has_newcomer = true;
  });
}

common::result<> host_pool::grow() {
  common::result<> grown = m_tasks.size() <= m_idle || m_has_newcomer ? common::result<>{} : add_thread();
  if (!grown) request_trim();
  return grown;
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
    if (m_threads == 1) m_posted.wait(lock, [&] { return !m_tasks.empty(); });
    const bool has_task = m_posted.wait_for(lock, idle_time, [&] { return !m_tasks.empty(); });
    --m_idle;
    if (!has_task && m_threads > 1) break;
    if (!has_task) continue;
    std::function<void()> task = std::move(m_tasks.front());
    m_tasks.pop_front();
    ++m_started;
    static_cast<void>(grow());
    lock.unlock();
    std::exchange(task, nullptr)();
    lock.lock();
  }
  --m_threads;
}

}  // namespace clmux::detail
