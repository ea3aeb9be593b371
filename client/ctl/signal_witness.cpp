#include "client/ctl/signal_witness.hpp"

#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "common/os/process_state.hpp"

namespace clmux::ctl {

common::result<std::unique_ptr<signal_witness>> signal_witness::start(const signal_inbox& signals, pid_t command) {
  auto made = std::make_unique<signal_witness>();
  void* shared = ::mmap(nullptr, sizeof *m_is_following, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) return common::fail_system("cannot map memory");
  made->m_is_following = new (shared) std::atomic<bool>{false};
  auto ends = make_pipe();
  if (!ends) return common::pass_on(ends);
  made->m_reports = std::move(ends->reading);

  const pid_t parent = ::getpid();
  const auto child = fork_child(SIGKILL, [&] {
    // Or `pkill clmuxctl` would look like a signal to all.
    ::prctl(PR_SET_NAME, "signal-witness");
    constexpr int look_interval_ms = 100;
    for (;;) {
      const auto got = signals.next(-1, look_interval_ms);
      if (got && ::write(ends->writing.get(), &*got, sizeof *got) < 0) return;
      made->keep_in_step(parent, command);
    }
  });
  if (!child) return common::pass_on(child);
  made->m_pid = *child;
  return made;
}

signal_witness::~signal_witness() {
  if (m_pid > 0 && ::kill(m_pid, SIGKILL) == 0) reap(m_pid, 0);
  if (m_is_following != nullptr) ::munmap(m_is_following, sizeof *m_is_following);
}

std::vector<signalfd_siginfo> signal_witness::take_signals() const {
  if (common::is_stopped(m_pid)) ::kill(m_pid, SIGCONT);
  // Signals are read in the order of their numbers, so this one comes back after all the others.
  ::kill(m_pid, SIGRTMAX);
  constexpr int patience_ms = 2000;
  std::vector<signalfd_siginfo> all;
  pollfd reports{m_reports.get(), POLLIN};
  for (signalfd_siginfo got{}; ::poll(&reports, 1, patience_ms) == 1 && ::read(reports.fd, &got, sizeof got) > 0;) {
    if (std::cmp_equal(got.ssi_signo, SIGRTMAX) && std::cmp_equal(got.ssi_pid, ::getpid())) break;
    all.push_back(got);
  }
  return all;
}

void signal_witness::stop_like_command(int signal) const {
  *m_is_following = true;
  suffer(signal);
  *m_is_following = false;
}

void signal_witness::keep_in_step(pid_t parent, pid_t command) const {
  const bool was_following = *m_is_following;
  if (!common::is_stopped(parent) || common::is_stopped(command) || *m_is_following != was_following) return;
  if (was_following) {
    ::kill(parent, SIGCONT);
  } else if (common::is_stopped(parent)) {
    ::kill(command, SIGSTOP);
    // A SIGCONT to all may have come just before that.
    if (!common::is_stopped(parent)) ::kill(command, SIGCONT);
  }
}

}  // namespace clmux::ctl
