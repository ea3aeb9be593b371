#pragma once

#include <memory>

#include "client/ctl/process/child.hpp"

namespace clmux::ctl {

/// An idle process beside this one and its command. Nobody signals it by its number, so what it gets was sent to the
/// whole process group or job, and has reached the command too.
///
/// It also acts for this process while that is stopped. It stops the command after a SIGSTOP, which cannot be caught,
/// and it continues this process if only the command has been continued.
class signal_witness {
 public:
  /// Every signal must be blocked. `words` are the command's.
  static common::result<std::unique_ptr<signal_witness>> start(pid_t command, std::vector<std::string> words);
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
  pid_t m_pid = 0;
  common::descriptor m_reports;
  /// An eventfd that is readable while this process is in `stop_like_command`.
  common::descriptor m_following;
};

}  // namespace clmux::ctl
