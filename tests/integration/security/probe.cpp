// security_probe cpu|gpu|off SCRATCH ACTION [TARGET]
// Confines itself as a worker of user 1 does, then tries one thing and prints "done" or the name of the error.
//
// security_probe without PROGRAM ARGUMENT...
// Runs the program as if the kernel had neither Landlock nor seccomp.

#include <fcntl.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <functional>
#include <iostream>
#include <map>

#include "server/worker/sandbox/confinement.hpp"

namespace {

/// Negative, with `errno` set, if it fails.
long attempt(const std::string& action, const std::string& target) {
  const char* path = target.c_str();
  const auto pid = static_cast<pid_t>(std::strtol(path, nullptr, 10));
  sockaddr_un local{AF_UNIX};
  target.copy(local.sun_path, sizeof local.sun_path - 1);
  const auto* address = reinterpret_cast<const sockaddr*>(&local);
  const auto then = [](long file, const auto& use) -> long { return file < 0 ? file : use(static_cast<int>(file)); };
  const rlimit no_cores{};
  cpu_set_t cores{};
  CPU_SET(static_cast<std::size_t>(::sched_getcpu()), &cores);

  const std::map<std::string, std::function<long()>> actions{
      {"read", [&] { return ::open(path, O_RDONLY); }},
      {"write", [&] { return ::open(path, O_WRONLY | O_CREAT, 0600); }},
      {"truncate", [&] { return ::truncate(path, 0); }},
      {"open_truncating", [&] { return ::open(path, O_RDONLY | O_TRUNC); }},
      {"remove", [&] { return ::unlink(path); }},
      {"chmod", [&] { return ::chmod(path, 0644); }},
      {"touch", [&] { return ::utimensat(AT_FDCWD, path, nullptr, 0); }},
      {"connect",
       [&] {
         return then(::socket(AF_UNIX, SOCK_STREAM, 0), [&](int to) { return ::connect(to, address, sizeof local); });
       }},
      {"send",
       [&] {
         return then(::socket(AF_UNIX, SOCK_DGRAM, 0),
                     [&](int to) { return ::sendto(to, "x", 1, 0, address, sizeof local); });
       }},
      {"make_network_socket", [&] { return ::socket(AF_INET, SOCK_STREAM, 0); }},
      {"signal", [&] { return ::kill(pid, SIGCONT); }},
      {"signal_thread", [&] { return ::tgkill(pid, pid, SIGCONT); }},
      {"signal_itself", [&] { return ::raise(SIGCONT); }},
      {"own_signals", [&] { return ::fcntl(STDIN_FILENO, F_SETOWN, pid); }},
      {"trace", [&] { return ::ptrace(PTRACE_SEIZE, pid, nullptr, nullptr); }},
      {"limit", [&] { return ::prlimit(pid, RLIMIT_CORE, &no_cores, nullptr); }},
      {"renice", [&] { return ::setpriority(PRIO_PROCESS, static_cast<id_t>(pid), 19); }},
      {"pin", [&] { return ::sched_setaffinity(pid, sizeof cores, &cores); }},
      {"leave_group", [&] { return ::setpgid(0, 0); }},
  };
  return actions.at(action)();
}

int run_without_guards(char** command) {
  scmp_filter_ctx rules = ::seccomp_init(SCMP_ACT_ALLOW);
  for (const int call : {SCMP_SYS(landlock_create_ruleset), SCMP_SYS(seccomp)})
    ::seccomp_rule_add(rules, SCMP_ACT_ERRNO(ENOSYS), call, 0);
  const scmp_arg_cmp older_way{0, SCMP_CMP_EQ, PR_SET_SECCOMP, 0};
  ::seccomp_rule_add_array(rules, SCMP_ACT_ERRNO(EINVAL), SCMP_SYS(prctl), 1, &older_way);
  if (::seccomp_load(rules) == 0) ::execv(command[0], command);
  return EXIT_FAILURE;
}

}  // namespace

int main(int count, char** arguments) {
  if (count < 4) return EXIT_FAILURE;
  const std::string mode = arguments[1];
  if (mode == "without") return run_without_guards(arguments + 2);
  const std::string action = arguments[3];
  const char* target = count > 4 ? arguments[4] : "";

  clmux::internal::Start settings;
  settings.mutable_device()->set_type(mode == "gpu" ? clmux::v1::DEVICE_TYPE_GPU : clmux::v1::DEVICE_TYPE_CPU);
  settings.mutable_confine()->set_off(mode == "off");
  settings.set_scratch_directory(arguments[2]);
  settings.set_uid(1);
  const auto achieved = clmux::server::confinement::plan(settings).and_then(&clmux::server::confinement::enter);
  if (!achieved) {
    std::cout << achieved.error().message;
  } else if (action == "report") {
    std::cout << (achieved->landlock() ? "landlock " : "") << (achieved->seccomp() ? "seccomp " : "")
              << (::prctl(PR_GET_DUMPABLE) == 0 ? "undumpable" : "");
  } else if (action == "run") {
    ::execl("/bin/sh", "sh", "-c", target, nullptr);
  } else {
    std::cout << (attempt(action, target) >= 0 ? "done" : ::strerrorname_np(errno));
  }
  // As a worker ends. The leak sanitizer's check at exit would need to trace this process.
  std::cout.flush();
  std::_Exit(EXIT_SUCCESS);
}
