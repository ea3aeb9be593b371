#pragma once

#include <sys/types.h>

#include <optional>
#include <span>
#include <string>

#include "clmux/internal/supervision.pb.h"
#include "server/activity.hpp"
#include "server/supervisor/event_loop.hpp"
#include "server/supervisor/shared_record.hpp"

namespace clmux::supervisor {

/// One clmux-worker process, with its socket and its scratch directory. It belongs to the loop's thread.
class worker_process {
 public:
  /// Neither may destroy the worker_process.
  struct handlers {
    std::function<void(const internal::Report&)> on_report;
    /// After `send` has failed with EAGAIN, it is worth another try.
    task on_room;
  };

  struct ending {
    /// It exited with status 0.
    bool clean = false;
    /// Such as "was killed by SIGSEGV".
    std::string text;
  };

  /// Starts the process and sends its first order. A `start` is given its scratch directory here.
  static common::result<std::unique_ptr<worker_process>> spawn(event_loop& loop, internal::Order first,
                                                               handlers notify);
  worker_process(event_loop& loop, handlers notify) : m_loop{loop}, m_notify{std::move(notify)} {}
  /// Kills the process, unless it has been reaped.
  ~worker_process();

  [[nodiscard]] pid_t pid() const { return m_pid; }
  /// False from when either side closes the socket.
  [[nodiscard]] bool is_connected() const { return static_cast<bool>(m_socket); }

  /// Never blocks. If the worker has gone, this fails and `is_connected` turns false.
  common::result<> send(const internal::Order& order, std::span<const int> attachments = {});

  /// Closes the socket, which asks the worker to exit, and kills it if it lingers.
  void stop();

  /// For each SIGCHLD. If the process has exited, delivers its last reports and says how it ended.
  std::optional<ending> reap();

 private:
  common::result<> make_scratch_directory();
  /// Returns whether there was a report.
  bool receive();

  event_loop& m_loop;
  handlers m_notify;
  pid_t m_pid = 0;
  bool m_running = false;
  bool m_awaiting_room = false;
  std::string m_scratch_directory;
  std::optional<shared_record<server::activity_record>> m_activity;
  common::descriptor m_socket;
  watch m_socket_watch;
  watch m_kill_timer;
};

}  // namespace clmux::supervisor
