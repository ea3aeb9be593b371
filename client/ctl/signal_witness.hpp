#pragma once

#include <atomic>
#include <memory>

#include "client/ctl/child.hpp"

namespace clmux::ctl {

/// An idle process beside this one and its command. Nobody signals it by its number, so what it gets was sent to the
/// whole process group or job, and has reached the command too.
///
/// It also acts for this process while that is stopped. It stops the command after a SIGSTOP, which cannot be caught,
/// and it continues this process if only the command has been continued.
class signal_witness {
 public:
  /// `signals` must be taking all.
  static common::result<std::unique_ptr<signal_witness>> start(const signal_inbox& signals, pid_t command);
  signal_witness() = default;
  signal_witness(const signal_witness&) = delete;
  signal_witness& operator=(const signal_witness&) = delete;
  ~signal_witness();

  [[nodiscard]] pid_t pid() const { return m_pid; }
  /// The signals that it has got since the last call. This also continues it, if it has been stopped.
  [[nodiscard]] std::vector<signalfd_siginfo> take_signals() const;

  /// Stops this process as the command has been stopped, and returns when either has been continued.
  void stop_like_command(int signal) const;

 private:
  void keep_in_step(pid_t parent, pid_t command) const;

  pid_t m_pid = 0;
  common::descriptor m_reports;
  /// Whether this process is in `stop_like_command`. Both processes map it.
  std::atomic<bool>* m_is_following = nullptr;
};

}  // namespace clmux::ctl
