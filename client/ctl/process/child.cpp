#include "client/ctl/process/child.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <array>

#include "common/base/text.hpp"
#include "common/os/shortage.hpp"

namespace clmux::ctl {
namespace {

using common::result;

constexpr int status_not_run = 126;
constexpr int status_not_found = 127;

sigset_t all_signals() {
  sigset_t all;
  ::sigfillset(&all);
  return all;
}

}  // namespace

void end_as(ending how) {
  if (how.signal == 0) std::exit(how.status);
  // A core file of this process would replace the command's.
  ::prctl(PR_SET_DUMPABLE, 0);
  suffer(how.signal);
  // The first process of a container ignores such signals, so it exits with the status that a shell would report.
  constexpr int status_of_signals = 128;
  std::exit(status_of_signals + how.signal);
}

void suffer(int signal) {
  sigset_t only;
  sigset_t mask;
  ::sigemptyset(&only);
  ::sigaddset(&only, signal);
  std::signal(signal, SIG_DFL);
  ::raise(signal);
  ::pthread_sigmask(SIG_UNBLOCK, &only, &mask);
  ::pthread_sigmask(SIG_SETMASK, &mask, nullptr);
}

result<signal_inbox> signal_inbox::open() {
  signal_inbox inbox;
  sigset_t taken = all_signals();
  ::sigprocmask(SIG_BLOCK, nullptr, &inbox.m_former_mask);
  inbox.m_former_child_handler = std::signal(SIGCHLD, SIG_DFL);
  for (const int harmless : {SIGCONT, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH}) ::sigdelset(&taken, harmless);
  for (int number = 1; number < NSIG; ++number) {
    struct sigaction action {};
    ::sigaction(number, nullptr, &action);
    if (action.sa_handler == SIG_IGN || ::sigismember(&inbox.m_former_mask, number) == 1) ::sigdelset(&taken, number);
  }
  ::sigaddset(&taken, SIGCHLD);
  ::sigprocmask(SIG_BLOCK, &taken, nullptr);
  inbox.m_signals.reset(::signalfd(-1, &taken, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!inbox.m_signals) return common::fail_to_open("cannot watch for signals");
  return inbox;
}

void signal_inbox::take_all() const {
  const sigset_t all = all_signals();
  ::sigprocmask(SIG_BLOCK, &all, nullptr);
  ::signalfd(m_signals.get(), &all, 0);
}

std::optional<signalfd_siginfo> signal_inbox::next(int other, int timeout_ms) const {
  std::array<pollfd, 2> watched{{{m_signals.get(), POLLIN}, {other, POLLIN}}};
  TEMP_FAILURE_RETRY(::poll(watched.data(), watched.size(), timeout_ms));
  signalfd_siginfo signal{};
  if (::read(m_signals.get(), &signal, sizeof signal) <= 0) return std::nullopt;
  return signal;
}

void signal_inbox::restore() const {
  std::signal(SIGCHLD, m_former_child_handler);
  ::sigprocmask(SIG_SETMASK, &m_former_mask, nullptr);
}

result<pipe_ends> make_pipe() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) return common::fail_to_open("cannot create a pipe");
  return pipe_ends{common::descriptor{ends[0]}, common::descriptor{ends[1]}};
}

void become(std::vector<std::string> arguments) {
  std::vector<char*> pointers(arguments.size() + 1);
  for (std::size_t at = 0; at < arguments.size(); ++at) pointers[at] = arguments[at].data();
  ::execvp(pointers.front(), pointers.data());
  const int cause = errno;
  fmt::print(stderr, "clmuxctl: cannot run `{}`: {}: check its name, its mode and PATH\n",
             common::printable(arguments.front()), std::generic_category().message(cause));
  ::_exit(cause == ENOENT ? status_not_found : status_not_run);
}

result<pid_t> fork_child(int orphan_signal, const std::function<void()>& work) {
  const pid_t parent = ::getpid();
  const pid_t child = ::fork();
  if (child < 0 && errno == EAGAIN) return common::out_of_tasks("cannot start a process");
  if (child < 0) return common::fail_system("cannot start a process");
  if (child > 0) return child;
  ::prctl(PR_SET_PDEATHSIG, orphan_signal);
  if (::getppid() == parent) work();
  ::_exit(status_not_run);
}

result<pid_t> start(std::vector<std::string> arguments, const signal_inbox& signals, int orphan_signal,
                    const std::function<void()>& prepare) {
  return fork_child(orphan_signal, [&] {
    prepare();
    signals.restore();
    become(std::move(arguments));
  });
}

std::optional<ending> reap(pid_t child, int flags) {
  int status = 0;
  if (TEMP_FAILURE_RETRY(::waitpid(child, &status, flags)) != child) return std::nullopt;
  return WIFEXITED(status) ? ending{.status = WEXITSTATUS(status)} : ending{.signal = WTERMSIG(status)};
}

}  // namespace clmux::ctl
