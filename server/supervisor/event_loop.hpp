#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "common/os/descriptor.hpp"

struct sd_event;
struct sd_event_source;

namespace clmux::supervisor {

using task = std::function<void()>;

/// Keeps a task registered with the loop. The task may destroy its own watch.
/// A descriptor's watch must go before the descriptor is closed, so declare it after the descriptor.
class watch {
 public:
  explicit operator bool() const { return m_source != nullptr; }

  // For the watch of a descriptor.
  void enable(bool enabled);
  /// Whether the task also runs while there is room to write.
  void await_room(bool wanted);

 private:
  friend class event_loop;
  struct release {
    void operator()(sd_event_source* source) const;
  };

  std::unique_ptr<task> m_task;
  std::unique_ptr<sd_event_source, release> m_source;
};

/// Runs tasks, one at a time, on the thread that owns all of the supervisor's state. Only `post` is for other threads.
class event_loop {
 public:
  static common::result<std::unique_ptr<event_loop>> create();

  /// Runs `work` while the descriptor has input or its peer has closed.
  common::result<watch> on_input(const common::descriptor& source, task work);
  /// Every thread must have the signal blocked.
  common::result<watch> on_signal(int number, task work);
  /// Runs `work` once.
  [[nodiscard]] watch after(std::chrono::milliseconds delay, task work);

  /// Once `run` has returned, tasks are destroyed without being run.
  void post(task work);

  common::result<> run();
  void stop();

 private:
  struct release {
    void operator()(sd_event* events) const;
  };

  template <typename Add>
  static common::result<watch> make_watch(task work, Add add);
  std::vector<task> take_posted();

  std::unique_ptr<sd_event, release> m_events;
  common::descriptor m_doorbell;
  watch m_doorbell_watch;

  std::mutex m_mutex;
  // Under `m_mutex`.
  std::vector<task> m_posted;
  bool m_finished = false;
};

}  // namespace clmux::supervisor
