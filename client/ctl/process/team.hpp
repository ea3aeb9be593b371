#pragma once

#include <chrono>

#include "client/ctl/process/child.hpp"

namespace clmux::ctl {

/// Copies of one command that start together. They read nothing, and their standard output is dropped. The destructor
/// kills those that are left.
class team {
 public:
  explicit team(const signal_inbox& signals) : m_signals{&signals} {}
  team(const team&) = delete;
  team& operator=(const team&) = delete;
  ~team();

  /// Forks them, but they run only with `run`. `prepare` runs in each.
  common::result<> hold(const std::vector<std::string>& command, unsigned copies, const std::function<void()>& prepare);

  struct outcome {
    /// Until the last had ended.
    std::chrono::nanoseconds time{};
    /// That of the first copy to fail, if any did.
    ending failure;
    /// A signal that this process got meanwhile, and passed on to them; or 0.
    int interruption = 0;
  };
  outcome run();

 private:
  const signal_inbox* m_signals;
  pipe_ends m_gate;
  std::vector<pid_t> m_left;
};

}  // namespace clmux::ctl
