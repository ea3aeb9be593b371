#include "client/ctl/process/private_daemon.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "client/ctl/admin.hpp"
#include "client/ctl/process/opencl_front.hpp"
#include "client/ctl/process/signal_relay.hpp"
#include "common/base/clock.hpp"
#include "common/base/text.hpp"
#include "common/os/packet_socket.hpp"
#include "common/os/program_path.hpp"
#include "common/os/shortage.hpp"
#include "common/protocol/constants.hpp"

namespace clmux::ctl {
namespace {

namespace fs = std::filesystem;
using common::descriptor;
using common::result;

/// No daemon will follow this one, so whatever the command has left behind gains little from a long drain.
constexpr std::chrono::seconds orderly_time{3};
/// Longer than the daemon waits for a worker that it has killed.
constexpr std::chrono::seconds hurried_time{12};

}  // namespace

private_daemon::~private_daemon() {
  if (m_pid > 0) stop();
  std::error_code ignored;
  if (!m_directory.empty()) fs::remove_all(m_directory, ignored);
}

result<ending> private_daemon::launch(const std::optional<std::string>& config_file) {
  auto ready = make_directory().and_then(make_pipe);
  if (!ready) return common::pass_on(ready);
  const int far_end = ready->writing.get();
  std::vector<std::string> arguments{common::beside_this_program("clmuxd"),
                                     "--dir",
                                     m_directory,
                                     "--remove-dir",
                                     "--log-level",
                                     "warn",
                                     "--ready-fd",
                                     std::to_string(far_end)};
  if (config_file) arguments.insert(arguments.end(), {"--config", *config_file});
  const auto started = start(std::move(arguments), m_signals, SIGTERM, [&] {
    // Out of the terminal's reach, so that a command that handles Ctrl-C still has its daemon.
    ::setsid();
    std::signal(SIGTERM, SIG_DFL);
    std::signal(SIGINT, SIG_DFL);
    ::fcntl(far_end, F_SETFD, 0);
    // Inside a service, these are that service's.
    for (const char* name : {"NOTIFY_SOCKET", "WATCHDOG_USEC"}) ::unsetenv(name);
  });
  if (!started) return common::pass_on(started);
  m_pid = *started;
  ready->writing.reset();
  ::setenv("CLMUX_DIR", m_directory.c_str(), 1);
  return await_readiness(ready->reading);
}

result<> private_daemon::make_directory() {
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

result<ending> private_daemon::await_readiness(const descriptor& ready) {
  while (const auto signal = m_signals.next(ready.get())) {
    if (signal->ssi_signo != SIGCHLD) return ending{.signal = static_cast<int>(signal->ssi_signo)};
  }
  if (char byte = 0; ::read(ready.get(), &byte, 1) == 1) return ending{};
  const ending ended = reap(std::exchange(m_pid, 0), 0).value_or(ending{});
  if (ended.status != 0) return ended;
  const std::string cure = common::cure_for_low_limits();
  return common::fail(common::error_code::daemon_unavailable, "the private daemon ended as it started (signal {}): {}",
                      ended.signal, cure.empty() ? "run clmuxd by itself to see why" : cure);
}

/// The daemon stops at once on a second signal. Two of one kind could merge.
void private_daemon::stop() const {
  if (stop_with(SIGTERM, orderly_time) || stop_with(SIGINT, hurried_time)) return;
  ::kill(m_pid, SIGKILL);
  reap(m_pid, 0);
}

bool private_daemon::stop_with(int signal, std::chrono::seconds limit) const {
  ::kill(m_pid, signal);
  const auto deadline = common::clock::now() + limit;
  while (!reap(m_pid)) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - common::clock::now()).count();
    if (left <= 0) return false;
    static_cast<void>(m_signals.next(-1, static_cast<int>(left)));
  }
  return true;
}

result<bool> lacks_daemon(bool may_stand_in) {
  const auto reached = ask_for_devices();
  const char* chosen = std::getenv("CLMUX_DIR");
  if (std::error_code failure; reached && chosen != nullptr && *chosen != '\0') {
    if (const fs::path whole = fs::absolute(chosen, failure); !failure) ::setenv("CLMUX_DIR", whole.c_str(), 1);
  }
  if (reached) return false;
  const bool is_absent = failed_as(reached, common::condition::nobody_listens);
  if (!is_absent || !may_stand_in) return common::pass_on(reached);
  if (chosen == nullptr || *chosen == '\0') return true;
  return common::fail(common::error_code::daemon_unavailable,
                      "no clmux daemon is listening in {}: start clmuxd there, or unset CLMUX_DIR for a private one",
                      common::printable(chosen));
}

result<ending> run_command(const run_plan& plan) {
  const auto prepare = [&] { return plan.opencl ? offer_only_clmux() : result<>{}; };
  const result<bool> needs_daemon = plan.opencl && !plan.config_file ? lacks_daemon(true) : true;
  if (!needs_daemon) return common::pass_on(needs_daemon);
  if (!*needs_daemon) {
    if (const result<> prepared = prepare(); !prepared) return common::pass_on(prepared);
    become(plan.command);
  }
  const auto signals = signal_inbox::open();
  if (!signals) return common::pass_on(signals);
  private_daemon daemon{*signals};
  if (auto launched = daemon.launch(plan.config_file); !launched || !launched->is_success()) return launched;
  auto command = prepare().and_then([&] { return relayed_command::hold(plan.command, *signals, [] {}); });
  if (!command) return common::pass_on(command);
  return command->run();
}

}  // namespace clmux::ctl
