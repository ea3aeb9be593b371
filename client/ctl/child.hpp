#pragma once

#include <sys/signalfd.h>
#include <sys/wait.h>

#include <csignal>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "common/os/descriptor.hpp"

// Starting processes and waiting for them. Whatever forks needs the process to have one thread.
namespace clmux::ctl {

/// A shell adds this to the number of the signal that killed a command.
inline constexpr int status_of_signals = 128;

/// Turns the signals that would end this process, and SIGCHLD, into input. Make it before any thread.
class signal_inbox {
 public:
  static common::result<signal_inbox> open();

  /// The next signal; or nothing, if `other` has input or the time is up.
  [[nodiscard]] std::optional<signalfd_siginfo> next(int other = -1, int timeout_ms = -1) const;
  void restore_mask() const;

 private:
  sigset_t m_former_mask{};
  common::descriptor m_signals;
};

struct pipe_ends {
  common::descriptor reading;
  common::descriptor writing;
};
common::result<pipe_ends> make_pipe();

/// Starts a child that gets `orphan_signal` if this process dies. `prepare` runs in the child.
common::result<pid_t> start(std::vector<std::string> arguments, const signal_inbox& signals, int orphan_signal,
                            const std::function<void()>& prepare);

/// The child's status as a shell gives it, if it has exited.
std::optional<int> reap(pid_t child, int flags = WNOHANG);

/// Passes signals on to the command, until it exits or the time is up.
std::optional<int> await_command(pid_t command, const signal_inbox& signals, int timeout_ms = -1);

}  // namespace clmux::ctl
