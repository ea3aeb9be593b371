#include "client/ctl/process/signal_witness.hpp"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/os/process_state.hpp"
#include "common/os/program_path.hpp"

namespace clmux::ctl {

common::result<std::unique_ptr<signal_witness>> signal_witness::start(pid_t command, std::vector<std::string> words) {
  auto made = std::make_unique<signal_witness>();
  auto following = common::make_doorbell();
  if (!following) return common::pass_on(following);
  made->m_following = std::move(*following);
  auto ends = make_pipe();
  if (!ends) return common::pass_on(ends);
  made->m_reports = std::move(ends->reading);

  words.insert(words.begin(), {common::beside_this_program(CLMUX_WITNESS_PATH), std::to_string(command)});
  const auto child = fork_child(SIGKILL, [&] {
    ::dup2(made->m_following.get(), STDIN_FILENO);
    ::dup2(ends->writing.get(), STDOUT_FILENO);
    become(std::move(words));
  });
  if (!child) return common::pass_on(child);
  made->m_pid = *child;
  return made;
}

signal_witness::~signal_witness() {
  if (m_pid > 0 && ::kill(m_pid, SIGKILL) == 0) reap(m_pid, 0);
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
  common::ring_doorbell(m_following);
  suffer(signal);
  eventfd_t rings = 0;
  ::eventfd_read(m_following.get(), &rings);
}

}  // namespace clmux::ctl
