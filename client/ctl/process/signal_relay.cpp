#include "client/ctl/process/signal_relay.hpp"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <thread>

namespace clmux::ctl {
namespace {

/// How long a signal waits for the witness to get it too. A batch system signals a job's processes one by one.
constexpr std::chrono::milliseconds witness_time{50};

}  // namespace

common::result<relayed_command> relayed_command::hold(std::vector<std::string> arguments, const signal_inbox& signals,
                                                      const std::function<void()>& prepare) {
  signals.take_all();
  auto gate = make_pipe();
  if (!gate) return common::pass_on(gate);
  const auto child = start(arguments, signals, SIGKILL, [&] {
    gate->writing.reset();
    if (char byte = 0; ::read(gate->reading.get(), &byte, 1) != 1) ::_exit(EXIT_FAILURE);
    prepare();
  });
  if (!child) return common::pass_on(child);
  auto witness = signal_witness::start(*child, std::move(arguments));
  if (!witness) return common::pass_on(witness);
  return relayed_command{signals, *child, std::move(*gate), std::move(*witness)};
}

ending relayed_command::run() {
  if (::write(m_gate.writing.get(), "", 1) != 1) ::kill(m_pid, SIGKILL);
  for (;;) {
    if (const auto ended = reap(m_pid)) return *ended;
    if (m_held.empty()) follow_stop();
    collect(m_held.empty() ? -1 : 0);
    if (!m_held.empty()) forward();
  }
}

void relayed_command::collect(int timeout_ms) {
  for (auto got = m_signals->next(-1, timeout_ms); got; got = m_signals->next(-1, 0)) {
    const auto sender = static_cast<pid_t>(got->ssi_pid);
    // Such as SIGPIPE, or the news of a child.
    const bool is_own_affair =
        sender == ::getpid() || sender == m_witness->pid() || (got->ssi_signo == SIGCHLD && got->ssi_code > 0);
    if (!is_own_affair) m_held.push_back(*got);
  }
}

void relayed_command::forward() {
  // Those that come from now on have not had their time, and are held for the next round.
  std::ptrdiff_t due = std::ssize(m_held);
  std::this_thread::sleep_for(witness_time);
  std::vector<signalfd_siginfo> witnessed = m_witness->take_signals();
  collect(0);
  // A command that has left the group misses what is sent to that.
  if (::getpgid(m_pid) != ::getpgrp()) witnessed.clear();
  for (const signalfd_siginfo& seen : witnessed) {
    const auto same = std::ranges::find_if(m_held, [&](const signalfd_siginfo& held) {
      return held.ssi_signo == seen.ssi_signo && held.ssi_pid == seen.ssi_pid && held.ssi_ptr == seen.ssi_ptr;
    });
    if (same == m_held.end()) continue;
    if (same - m_held.begin() < due) --due;
    m_held.erase(same);
  }
  for (; due > 0; --due, m_held.pop_front()) {
    const signalfd_siginfo& signal = m_held.front();
    const auto number = static_cast<int>(signal.ssi_signo);
    if (signal.ssi_code == SI_QUEUE) {
      ::sigqueue(m_pid, number, std::bit_cast<sigval>(static_cast<std::uintptr_t>(signal.ssi_ptr)));
    } else {
      ::kill(m_pid, number);
    }
  }
}

void relayed_command::follow_stop() const {
  siginfo_t change{};
  if (::waitid(P_PID, static_cast<id_t>(m_pid), &change, WSTOPPED | WNOHANG) != 0 || change.si_pid == 0) return;
  // A stop would discard a SIGCONT that has just come.
  if (sigset_t pending; ::sigpending(&pending) == 0 && ::sigismember(&pending, SIGCONT) == 0)
    m_witness->stop_like_command(change.si_status);
}

}  // namespace clmux::ctl
