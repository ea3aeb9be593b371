// signal-witness PID WORD...: see signal_witness.hpp. It starts with every signal blocked, and writes each that it gets
// to its standard output. Its standard input is readable while its parent has stopped itself, as the command PID did.
//
// It is a separate program so that `killall clmuxctl` misses it. Its arguments include the command's words, so that a
// `pkill -f` which matches both clmuxctl and the command matches it too.

#include <poll.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "common/os/process_state.hpp"

namespace {

using clmux::common::is_stopped;

bool has_input(int source, int timeout_ms) {
  pollfd watched{source, POLLIN};
  return ::poll(&watched, 1, timeout_ms) == 1;
}

void keep_in_step(pid_t parent, pid_t command) {
  const bool was_following = has_input(STDIN_FILENO, 0);
  if (!is_stopped(parent) || is_stopped(command) || has_input(STDIN_FILENO, 0) != was_following) return;
  if (was_following) {
    ::kill(parent, SIGCONT);
  } else if (is_stopped(parent)) {
    ::kill(command, SIGSTOP);
    // A SIGCONT to all may have come just before that.
    if (!is_stopped(parent)) ::kill(command, SIGCONT);
  }
}

}  // namespace

int main(int argc, char** argv) {
  const auto command = static_cast<pid_t>(argc > 1 ? std::strtol(argv[1], nullptr, 10) : 0);
  if (command <= 0) {
    std::fputs("this program is for clmuxctl to start: run `clmuxctl run` instead\n", stderr);
    return EXIT_FAILURE;
  }
  const pid_t parent = ::getppid();
  sigset_t all;
  ::sigfillset(&all);
  const int signals = ::signalfd(-1, &all, SFD_NONBLOCK);
  constexpr int look_interval_ms = 100;
  for (signalfd_siginfo got{}; signals >= 0; keep_in_step(parent, command)) {
    const bool has_come = has_input(signals, look_interval_ms) && ::read(signals, &got, sizeof got) > 0;
    if (has_come && ::write(STDOUT_FILENO, &got, sizeof got) < 0) break;
  }
  return EXIT_FAILURE;
}
