#include "client/ctl/child.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <array>

#include "common/base/text.hpp"

namespace clmux::ctl {
namespace {

using common::result;

constexpr int status_not_run = 127;

}  // namespace

result<signal_inbox> signal_inbox::open() {
  std::signal(SIGCHLD, SIG_DFL);
  sigset_t taken;
  ::sigemptyset(&taken);
  ::sigaddset(&taken, SIGCHLD);
  for (const int number : {SIGTERM, SIGINT, SIGHUP, SIGQUIT}) {
    struct sigaction action {};
    ::sigaction(number, nullptr, &action);
    if (action.sa_handler != SIG_IGN) ::sigaddset(&taken, number);
  }
  signal_inbox inbox;
  ::sigprocmask(SIG_BLOCK, &taken, &inbox.m_former_mask);
  inbox.m_signals.reset(::signalfd(-1, &taken, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!inbox.m_signals) return common::fail_system("cannot watch for signals");
  return inbox;
}

std::optional<signalfd_siginfo> signal_inbox::next(int other, int timeout_ms) const {
  std::array<pollfd, 2> watched{{{m_signals.get(), POLLIN}, {other, POLLIN}}};
  TEMP_FAILURE_RETRY(::poll(watched.data(), watched.size(), timeout_ms));
  signalfd_siginfo signal{};
  if (::read(m_signals.get(), &signal, sizeof signal) <= 0) return std::nullopt;
  return signal;
}

void signal_inbox::restore_mask() const { ::sigprocmask(SIG_SETMASK, &m_former_mask, nullptr); }

result<pipe_ends> make_pipe() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) return common::fail_system("cannot create a pipe");
  return pipe_ends{common::descriptor{ends[0]}, common::descriptor{ends[1]}};
}

result<pid_t> start(std::vector<std::string> arguments, const signal_inbox& signals, int orphan_signal,
                    const std::function<void()>& prepare) {
  const pid_t parent = ::getpid();
  const pid_t child = ::fork();
  if (child < 0) return common::fail_system("cannot start a process");
  if (child > 0) return child;

  prepare();
  ::prctl(PR_SET_PDEATHSIG, orphan_signal);
  if (::getppid() != parent) ::_exit(status_not_run);
  signals.restore_mask();
  std::vector<char*> pointers(arguments.size() + 1);
  for (std::size_t at = 0; at < arguments.size(); ++at) pointers[at] = arguments[at].data();
  ::execvp(pointers.front(), pointers.data());
  const std::string cause = std::generic_category().message(errno);
  fmt::print(stderr, "clmuxctl: cannot run `{}`: {}: check its name, its mode and PATH\n",
             common::printable(arguments.front()), cause);
  ::_exit(status_not_run);
}

std::optional<int> reap(pid_t child, int flags) {
  int status = 0;
  if (TEMP_FAILURE_RETRY(::waitpid(child, &status, flags)) != child) return std::nullopt;
  return WIFEXITED(status) ? WEXITSTATUS(status) : status_of_signals + WTERMSIG(status);
}

std::optional<int> await_command(pid_t command, const signal_inbox& signals, int timeout_ms) {
  for (;;) {
    if (const auto status = reap(command)) return status;
    const auto signal = signals.next(-1, timeout_ms);
    if (!signal && timeout_ms >= 0) return std::nullopt;
    if (!signal || signal->ssi_signo == SIGCHLD) continue;
    // The terminal sends its keys' signals to the command as well, and a second one often means "force".
    const bool typed = signal->ssi_code == SI_KERNEL && signal->ssi_signo != SIGHUP;
    if (!typed) ::kill(command, static_cast<int>(signal->ssi_signo));
  }
}

}  // namespace clmux::ctl
