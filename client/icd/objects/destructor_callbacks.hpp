#pragma once

#include <functional>
#include <mutex>
#include <utility>
#include <vector>

#include "client/icd/opencl.hpp"

namespace clmux::icd {

/// While this lives the thread is releasing an object or waiting for commands, where a program expects callbacks.
/// In any other call it may hold a lock that they take.
class callbacks_expected {
 public:
  callbacks_expected() : m_outer{std::exchange(m_is_expected, true)} {}
  callbacks_expected(const callbacks_expected&) = delete;
  callbacks_expected& operator=(const callbacks_expected&) = delete;
  ~callbacks_expected() { m_is_expected = m_outer; }

  /// Makes the call now if a `callbacks_expected` lives on this thread, and otherwise on a thread of the pool. Calls
  /// keep their order. Under the graph's mutex, "now" means as soon as the mutex is unlocked.
  static void call(std::function<void()> callback);

 private:
  static void call_in_order(const std::function<void()>& callback);

  static inline thread_local bool m_is_expected = false;
  bool m_outer;
};

/// Calls the program's functions as it is destroyed, the latest first. Any thread may add one.
template <typename Handle>
class destructor_callbacks {
 public:
  using function = void(CL_CALLBACK*)(Handle, void*);

  explicit destructor_callbacks(Handle subject) : m_subject{subject} {}
  destructor_callbacks(const destructor_callbacks&) = delete;
  destructor_callbacks& operator=(const destructor_callbacks&) = delete;
  ~destructor_callbacks() {
    if (m_calls.empty()) return;
    callbacks_expected::call([calls = std::move(m_calls), subject = m_subject] {
      for (auto call = calls.rbegin(); call != calls.rend(); ++call) call->first(subject, call->second);
    });
  }

  [[nodiscard]] bool is_empty() {
    const std::lock_guard lock{m_mutex};
    return m_calls.empty();
  }

  void add(function notify, void* user_data) {
    require(notify != nullptr, CL_INVALID_VALUE);
    const std::lock_guard lock{m_mutex};
    m_calls.emplace_back(notify, user_data);
  }

 private:
  Handle m_subject;
  std::mutex m_mutex;
  std::vector<std::pair<function, void*>> m_calls;
};

}  // namespace clmux::icd
