#include "server/supervisor/workers/worker_process.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <filesystem>

#include <spdlog/spdlog.h>

#include "common/base/text.hpp"
#include "common/os/packet_socket.hpp"
#include "common/os/program_path.hpp"
#include "common/os/shortage.hpp"

namespace clmux::supervisor {
namespace {

namespace fs = std::filesystem;
using common::condition;
using common::error_code;
using common::result;

constexpr int worker_socket_number = 3;
constexpr std::chrono::seconds exit_time{3};
constexpr std::chrono::seconds dying_time{7};
constexpr std::chrono::seconds stopped_time{10};

result<pid_t> launch(const common::descriptor& socket) {
  std::string program = common::beside_this_program(CLMUX_WORKER_PATH);

  posix_spawn_file_actions_t files;
  ::posix_spawn_file_actions_init(&files);
  ::posix_spawn_file_actions_adddup2(&files, socket.get(), worker_socket_number);
  ::posix_spawn_file_actions_addclosefrom_np(&files, worker_socket_number + 1);

  // Drivers need the default signal handling: PoCL cannot run its linker while SIGCHLD is ignored.
  // In a group of its own, the worker hears of a terminal's Ctrl-C only from the supervisor.
  // That makes it a background job, which the terminal could stop for logging. A batch system's warnings are not for
  // it.
  sigset_t blocked;
  sigset_t all;
  ::sigemptyset(&blocked);
  for (const int number : {SIGTTOU, SIGUSR1, SIGUSR2}) ::sigaddset(&blocked, number);
  ::sigfillset(&all);
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  ::posix_spawnattr_setsigmask(&attributes, &blocked);
  ::posix_spawnattr_setsigdefault(&attributes, &all);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETPGROUP);

  pid_t pid = 0;
  const std::array<char*, 2> arguments{program.data(), nullptr};
  const int failure = ::posix_spawn(&pid, program.c_str(), &files, &attributes, arguments.data(), environ);
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&files);
  if (failure == 0) return pid;
  if (failure == EAGAIN) return common::out_of_tasks("the clmux daemon cannot start a worker");
  return common::fail(error_code::runtime, "cannot run {}: {}", common::printable(program),
                      std::generic_category().message(failure));
}

worker_process::ending describe(const siginfo_t& exit) {
  if (exit.si_code == CLD_EXITED)
    return {exit.si_status == 0, false, fmt::format("exited with status {}", exit.si_status)};
  const char* name = ::sigabbrev_np(exit.si_status);
  if (name == nullptr) return {false, true, fmt::format("was killed by signal {}", exit.si_status)};
  // That is how drivers and gRPC answer a shortage.
  const std::string cure = exit.si_status == SIGABRT ? common::cure_for_low_limits() : "";
  const std::string hint = cure.empty() ? "" : fmt::format(" (it may have run short: {} for the daemon)", cure);
  const bool is_from_outside = std::ranges::count(std::array{SIGKILL, SIGTERM, SIGINT, SIGHUP}, exit.si_status) != 0;
  return {false, true, fmt::format("was killed by SIG{}{}", name, hint), is_from_outside};
}

}  // namespace

result<std::unique_ptr<worker_process>> worker_process::spawn(event_loop& loop, internal::Order first,
                                                              handlers notify) {
  auto worker = std::make_unique<worker_process>(loop, std::move(notify));
  std::vector<int> attachments;
  if (first.has_start()) {
    auto activity = shared_record<server::activity_record>::create();
    if (!activity) return common::pass_on(activity);
    attachments.push_back(worker->m_activity.emplace(std::move(*activity)).segment().get());
  }
  if (const auto made = worker->make_scratch_directory(); !made) return common::pass_on(made);
  *(first.has_start() ? first.mutable_start()->mutable_scratch_directory() : first.mutable_list_devices()) =
      worker->m_scratch_directory;

  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return common::fail_system("cannot create a socket pair");
  }
  worker->m_socket.reset(ends[0]);
  worker->m_far_end.reset(ends[1]);
  auto watching = loop.on_input(worker->m_socket, [self = worker.get()] {
    self->receive();
    const bool awaited = std::exchange(self->m_awaiting_room, false);
    if (awaited && self->m_socket) self->m_socket_watch.await_room(false);
    if (self->m_notify.on_change && (awaited || !self->m_socket)) self->m_notify.on_change();
  });
  if (!watching) return common::pass_on(watching);
  worker->m_socket_watch = std::move(*watching);

  return worker->send(first, attachments).and_then([&] { return launch(worker->m_far_end); }).map([&](pid_t pid) {
    if (worker->m_activity) worker->m_activity->close_segment();
    worker->m_pid = pid;
    worker->m_running = true;
    return std::move(worker);
  });
}

worker_process::~worker_process() {
  if (m_running) ::kill(-m_pid, SIGKILL);
  std::error_code ignored;
  if (!m_scratch_directory.empty()) fs::remove_all(m_scratch_directory, ignored);
}

result<> worker_process::make_scratch_directory() {
  std::error_code failure;
  fs::path parent = fs::temp_directory_path(failure);
  if (!failure) parent = fs::absolute(parent, failure);
  std::string pattern = parent / "clmux-worker-XXXXXX";
  if (failure || ::mkdtemp(pattern.data()) == nullptr) {
    return common::fail_system("cannot create a temporary directory (check the daemon's TMPDIR)",
                               failure ? failure.value() : errno);
  }
  m_scratch_directory = std::move(pattern);
  return {};
}

result<> worker_process::send(const internal::Order& order, std::span<const int> attachments) {
  auto sent = common::send_packet(m_socket, order, common::blocking::no, attachments);
  if (failed_as(sent, condition::would_block)) {
    m_awaiting_room = true;
    m_socket_watch.await_room(true);
  } else if (failed_as(sent, condition::hung_up)) {
    expect_exit();  // Its last reports are still to be read.
  }
  return sent;
}

void worker_process::stop() {
  m_socket_watch = {};
  m_socket.reset();
  expect_exit();
}

void worker_process::expect_exit() {
  if (!m_kill_timer) m_kill_timer = m_loop.after(exit_time, [this] { kill(); });
}

void worker_process::kill() {
  if (!m_running || m_killed) return;
  ::kill(m_pid, SIGKILL);
  m_killed = common::clock::now();
  expect_exit();
}

bool worker_process::is_stuck() const { return m_running && m_killed && common::clock::now() - *m_killed > dying_time; }

bool worker_process::receive() {
  if (!m_socket) return false;
  internal::Report report;
  auto received = common::receive_packet(m_socket, report, common::blocking::no);
  if (failed_as(received, condition::no_descriptors)) received.emplace();
  if (received) {
    m_notify.on_report(report, received->empty() ? common::descriptor{} : std::move(received->front()));
  } else if (!failed_as(received, condition::would_block)) {
    stop();
  }
  return received.has_value();
}

void worker_process::notice_stops() {
  siginfo_t change{};
  if (::waitid(P_PID, static_cast<id_t>(m_pid), &change, WSTOPPED | WCONTINUED | WNOHANG) != 0 || change.si_pid == 0)
    return;
  m_stop_timer = {};
  if (change.si_code == CLD_CONTINUED) return;
  spdlog::warn("worker {} has been stopped by a signal: its clients wait, and it will be continued in {} s", m_pid,
               stopped_time.count());
  m_stop_timer = m_loop.after(stopped_time, [this] {
    if (m_running) ::kill(-m_pid, SIGCONT);
  });
}

std::optional<worker_process::ending> worker_process::reap() {
  notice_stops();
  siginfo_t exit{};
  if (::waitid(P_PID, static_cast<id_t>(m_pid), &exit, WEXITED | WNOHANG | WNOWAIT) != 0 || exit.si_pid == 0) {
    return std::nullopt;
  }
  // Ends whatever its driver started. Until the worker is reaped, no other group can have its number.
  ::kill(-m_pid, SIGKILL);
  ::waitpid(m_pid, nullptr, 0);
  m_running = false;
  while (receive()) continue;
  return describe(exit);
}

std::optional<std::vector<common::descriptor>> worker_process::take_unread(internal::Order& order) {
  auto received = common::receive_packet(m_far_end, order, common::blocking::no);
  if (received) return std::move(*received);
  if (failed_as(received, condition::no_descriptors)) return std::vector<common::descriptor>{};
  return std::nullopt;
}

}  // namespace clmux::supervisor
