#pragma once

#include <sys/types.h>

#include <optional>
#include <span>
#include <string>

#include "clmux/internal/supervision.pb.h"
#include "common/base/clock.hpp"
#include "server/shared/activity.hpp"
#include "server/supervisor/event_loop.hpp"
#include "server/supervisor/workers/shared_record.hpp"

namespace clmux::supervisor {

/// One clmux-worker process, with its socket and its scratch directory. It belongs to the loop's thread.
class worker_process {
 public:
  /// Neither may destroy the worker_process.
  struct handlers {
    /// The descriptor is empty if the report has none, or there was no room for it.
    std::function<void(const internal::Report&, common::descriptor)> on_report;
    /// After `send` has failed as `would_block`, it is worth another try; or the worker has shut its socket down.
    task on_change;
  };

  struct ending {
    /// It exited with status 0.
    bool clean = false;
    bool signalled = false;
    /// Such as "was killed by SIGSEGV".
    std::string text;
    /// By one of the signals with which people and programs stop a process, and which no kernel causes.
    bool is_from_outside = false;
  };

  /// Starts the process and sends its first order. A `start` is given its scratch directory here.
  static common::result<std::unique_ptr<worker_process>> spawn(event_loop& loop, internal::Order first,
                                                               handlers notify);
  worker_process(event_loop& loop, handlers notify) : m_loop{loop}, m_notify{std::move(notify)} {}
  /// Kills the process, unless it has been reaped.
  ~worker_process();

  [[nodiscard]] pid_t pid() const { return m_pid; }
  /// False once it has been told to stop, has shut its socket down or has been reaped.
  [[nodiscard]] bool is_connected() const { return m_socket && m_running && !m_kill_timer; }
  /// Whether SIGKILL has failed to end it, as happens inside some drivers.
  [[nodiscard]] bool is_stuck() const;
  /// Only for a process whose first order was `start`.
  [[nodiscard]] const server::activity_record& activity() const { return *m_activity.value(); }

  /// Never blocks. If the worker has gone, this fails and `is_connected` turns false.
  common::result<> send(const internal::Order& order, std::span<const int> attachments = {});

  /// Closes the socket, which asks the worker to exit, and kills it if it lingers.
  void stop();
  void kill();

  /// For each SIGCHLD. If the process has exited, delivers its last reports and says how it ended.
  /// One that has been stopped is continued after a while, since its clients cannot go on without it.
  std::optional<ending> reap();
  /// After that, takes back the next order that it never read, with its descriptors if there is room for them.
  std::optional<std::vector<common::descriptor>> take_unread(internal::Order& order);

 private:
  common::result<> make_scratch_directory();
  void expect_exit();
  void notice_stops();
  /// Returns whether there was a report.
  bool receive();

  event_loop& m_loop;
  handlers m_notify;
  pid_t m_pid = 0;
  bool m_running = false;
  bool m_awaiting_room = false;
  std::optional<common::clock::time_point> m_killed;
  std::string m_scratch_directory;
  std::optional<shared_record<server::activity_record>> m_activity;
  /// The worker's end. This copy keeps the orders that it leaves unread, and so the clients that they carry.
  common::descriptor m_far_end;
  common::descriptor m_socket;
  watch m_socket_watch;
  watch m_kill_timer;
  /// Runs while a signal has it stopped.
  watch m_stop_timer;
};

}  // namespace clmux::supervisor
