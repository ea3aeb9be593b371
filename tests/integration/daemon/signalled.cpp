// signalled                     prints its pid, and then each signal that it gets, with its value. SIGTSTP stops it.
// signalled PROGRAM ARGUMENT...  becomes the program, in a process group of its own.

#include <unistd.h>

#include <csignal>
#include <iostream>

int main(int count, char** arguments) {
  if (count > 1) {
    ::setpgid(0, 0);
    return ::execv(arguments[1], arguments + 1);
  }
  sigset_t awaited;
  ::sigfillset(&awaited);
  ::sigdelset(&awaited, SIGTSTP);
  std::signal(SIGTSTP, SIG_DFL);
  ::sigprocmask(SIG_SETMASK, &awaited, nullptr);
  std::cout << ::getpid() << std::endl;
  for (siginfo_t got{};;) {
    if (::sigwaitinfo(&awaited, &got) > 0)
      std::cout << got.si_signo << ' ' << (got.si_code == SI_QUEUE ? got.si_value.sival_int : 0) << std::endl;
  }
}
