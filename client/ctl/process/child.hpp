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

/// How a process has ended, or is to end.
struct ending {
  int status = 0;
  /// The signal that killed it, if any.
  int signal = 0;

  [[nodiscard]] bool is_success() const { return status == 0 && signal == 0; }
};

/// Ends this process in that way.
[[noreturn]] void end_as(ending how);

/// Turns the signals that would end this process, and SIGCHLD, into input. Make it before any thread.
class signal_inbox {
 public:
  static common::result<signal_inbox> open();

  /// From now on its input is every signal. Also before any thread.
  void take_all() const;
  /// The next signal; or nothing, if `other` has input or the time is up.
  [[nodiscard]] std::optional<signalfd_siginfo> next(int other = -1, int timeout_ms = -1) const;
  /// Gives this process the mask and the handling of SIGCHLD that it had.
  void restore() const;

 private:
  sigset_t m_former_mask{};
  void (*m_former_child_handler)(int) = SIG_DFL;
  common::descriptor m_signals;
};

/// Has the signal take its default action on this process now, whether or not it is blocked or ignored.
void suffer(int signal);

struct pipe_ends {
  common::descriptor reading;
  common::descriptor writing;
};
common::result<pipe_ends> make_pipe();

/// Replaces this process with the program, or says why it cannot and exits as a shell would.
[[noreturn]] void become(std::vector<std::string> arguments);

/// Runs `work` in a child that gets `orphan_signal` if this process dies.
common::result<pid_t> fork_child(int orphan_signal, const std::function<void()>& work);

/// The same for a program. `prepare` runs in the child.
common::result<pid_t> start(std::vector<std::string> arguments, const signal_inbox& signals, int orphan_signal,
                            const std::function<void()>& prepare);

/// Nothing unless the child has ended.
std::optional<ending> reap(pid_t child, int flags = WNOHANG);

}  // namespace clmux::ctl
