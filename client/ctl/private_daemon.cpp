#include "client/ctl/private_daemon.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <functional>

#include "common/clock.hpp"
#include "common/descriptor.hpp"
#include "common/packet_socket.hpp"
#include "common/protocol.hpp"
#include "common/text.hpp"

namespace clmux::ctl {
namespace {

namespace fs = std::filesystem;
using common::descriptor;
using common::result;

// As a shell has them.
constexpr int status_not_run = 127;
constexpr int status_of_signals = 128;

/// No daemon will follow this one, so whatever the command has left behind gains little from a long drain.
constexpr std::chrono::seconds orderly_time{3};
/// Longer than the daemon waits for a worker that it has killed.
constexpr std::chrono::seconds hurried_time{12};

/// Turns the signals that would end this process, and SIGCHLD, into input.
class signal_inbox {
 public:
  signal_inbox() {
    std::signal(SIGCHLD, SIG_DFL);
    sigset_t taken;
    ::sigemptyset(&taken);
    ::sigaddset(&taken, SIGCHLD);
    for (const int number : {SIGTERM, SIGINT, SIGHUP, SIGQUIT}) {
      struct sigaction action {};
      ::sigaction(number, nullptr, &action);
      if (action.sa_handler != SIG_IGN) ::sigaddset(&taken, number);
    }
    ::sigprocmask(SIG_BLOCK, &taken, &m_former_mask);
    m_signals.reset(::signalfd(-1, &taken, SFD_CLOEXEC | SFD_NONBLOCK));
  }

  explicit operator bool() const { return static_cast<bool>(m_signals); }

  /// The next signal; or nothing, if `other` has input or the time is up.
  [[nodiscard]] std::optional<signalfd_siginfo> next(int other = -1, int timeout_ms = -1) const {
    std::array<pollfd, 2> watched{{{m_signals.get(), POLLIN}, {other, POLLIN}}};
    TEMP_FAILURE_RETRY(::poll(watched.data(), watched.size(), timeout_ms));
    signalfd_siginfo signal{};
    if (::read(m_signals.get(), &signal, sizeof signal) <= 0) return std::nullopt;
    return signal;
  }

  void restore_mask() const { ::sigprocmask(SIG_SETMASK, &m_former_mask, nullptr); }

 private:
  sigset_t m_former_mask{};
  descriptor m_signals;
};

/// Starts a child that gets `orphan_signal` if this process dies. `prepare` runs in the child.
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

/// The child's status as a shell gives it, if it has exited.
std::optional<int> reap(pid_t child, int flags = WNOHANG) {
  int status = 0;
  if (TEMP_FAILURE_RETRY(::waitpid(child, &status, flags)) != child) return std::nullopt;
  return WIFEXITED(status) ? WEXITSTATUS(status) : status_of_signals + WTERMSIG(status);
}

/// Owns a daemon and its directory.
class private_daemon {
 public:
  explicit private_daemon(const signal_inbox& signals) : m_signals{signals} {}
  private_daemon(const private_daemon&) = delete;
  private_daemon& operator=(const private_daemon&) = delete;

  ~private_daemon() {
    if (m_pid > 0) stop();
    std::error_code ignored;
    if (!m_directory.empty()) fs::remove_all(m_directory, ignored);
  }

  [[nodiscard]] const std::string& directory() const { return m_directory; }

  /// Returns 0 once it is serving, or else the status to exit with.
  result<int> launch(const std::optional<std::string>& config_file) {
    if (const auto made = make_directory(); !made) return common::pass_on(made);
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) return common::fail_system("cannot create a pipe");
    const descriptor ready{ends[0]};
    descriptor far_end{ends[1]};

    std::error_code ignored;
    const fs::path program = fs::read_symlink("/proc/self/exe", ignored).parent_path() / "clmuxd";
    std::vector<std::string> arguments{
        program, "--dir", m_directory, "--log-level", "warn", "--ready-fd", std::to_string(far_end.get())};
    if (config_file) arguments.insert(arguments.end(), {"--config", *config_file});
    const auto started = start(std::move(arguments), m_signals, SIGTERM, [&] {
      // Out of the terminal's reach, so that a command that handles Ctrl-C still has its daemon.
      ::setsid();
      std::signal(SIGTERM, SIG_DFL);
      std::signal(SIGINT, SIG_DFL);
      ::fcntl(far_end.get(), F_SETFD, 0);
    });
    if (!started) return common::pass_on(started);
    m_pid = *started;
    far_end.reset();
    return await_readiness(ready);
  }

 private:
  result<> make_directory() {
    std::error_code failure;
    const fs::path parent = fs::temp_directory_path(failure);
    std::string pattern = fs::absolute(parent, failure) / "clmux-XXXXXX";
    if (failure || !common::socket_address(pattern + "/" + common::session_socket_name)) pattern = "/tmp/clmux-XXXXXX";
    if (::mkdtemp(pattern.data()) == nullptr) {
      return common::fail_system("cannot create a temporary directory (set TMPDIR to one that you can write to)");
    }
    m_directory = std::move(pattern);
    return {};
  }

  result<int> await_readiness(const descriptor& ready) {
    while (const auto signal = m_signals.next(ready.get())) {
      if (signal->ssi_signo != SIGCHLD) return status_of_signals + static_cast<int>(signal->ssi_signo);
    }
    if (char byte = 0; ::read(ready.get(), &byte, 1) == 1) return 0;
    const int status = reap(std::exchange(m_pid, 0), 0).value_or(0);
    if (status > 0 && status < status_of_signals) return status;
    return common::fail(common::error_code::daemon_unavailable,
                        "the private daemon ended as it started (status {}): run clmuxd by itself to see why", status);
  }

  /// The daemon stops at once on a second signal. Two of one kind could merge.
  void stop() const {
    if (stop_with(SIGTERM, orderly_time) || stop_with(SIGINT, hurried_time)) return;
    ::kill(m_pid, SIGKILL);
    reap(m_pid, 0);
  }

  [[nodiscard]] bool stop_with(int signal, std::chrono::seconds limit) const {
    ::kill(m_pid, signal);
    const auto deadline = common::clock::now() + limit;
    while (!reap(m_pid)) {
      const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - common::clock::now()).count();
      if (left <= 0 || !m_signals.next(-1, static_cast<int>(left))) return false;
    }
    return true;
  }

  const signal_inbox& m_signals;
  std::string m_directory;
  pid_t m_pid = 0;
};

int await_command(pid_t command, const signal_inbox& signals) {
  for (;;) {
    if (const auto status = reap(command)) return *status;
    const auto signal = signals.next();
    if (!signal || signal->ssi_signo == SIGCHLD) continue;
    // The terminal sends its keys' signals to the command as well, and a second one often means "force".
    const bool typed = signal->ssi_code == SI_KERNEL && signal->ssi_signo != SIGHUP;
    if (!typed) ::kill(command, static_cast<int>(signal->ssi_signo));
  }
}

}  // namespace

result<int> run_with_private_daemon(const std::optional<std::string>& config_file,
                                    const std::vector<std::string>& command) {
  const signal_inbox signals;
  if (!signals) return common::fail_system("cannot watch for signals");
  private_daemon daemon{signals};
  if (auto launched = daemon.launch(config_file); !launched || *launched != 0) return launched;
  return start(command, signals, SIGKILL, [&] { ::setenv("CLMUX_DIR", daemon.directory().c_str(), 1); })
      .map([&](pid_t child) { return await_command(child, signals); });
}

}  // namespace clmux::ctl
