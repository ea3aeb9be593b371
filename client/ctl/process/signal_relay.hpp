#pragma once

#include <deque>

#include "client/ctl/process/signal_witness.hpp"

namespace clmux::ctl {

/// A command that runs as a child, because clmuxctl has work left when it ends. The command gets each signal once,
/// whether that was sent to clmuxctl alone or to both. When the command is stopped, clmuxctl stops too.
class relayed_command {
 public:
  /// Forks it, but it runs only with `run`. `prepare` runs in the child. `signals` must outlive this.
  static common::result<relayed_command> hold(std::vector<std::string> arguments, const signal_inbox& signals,
                                              const std::function<void()>& prepare);

  /// Lets it go, and relays until it has ended. Any one thread.
  ending run();

 private:
  relayed_command(const signal_inbox& signals, pid_t pid, pipe_ends gate, std::unique_ptr<signal_witness> witness)
      : m_signals{&signals}, m_pid{pid}, m_gate{std::move(gate)}, m_witness{std::move(witness)} {}

  void collect(int timeout_ms);
  void forward();
  void follow_stop() const;

  const signal_inbox* m_signals;
  pid_t m_pid;
  pipe_ends m_gate;
  std::unique_ptr<signal_witness> m_witness;
  /// What this process has got and not yet passed on, the oldest first.
  std::deque<signalfd_siginfo> m_held;
};

}  // namespace clmux::ctl
