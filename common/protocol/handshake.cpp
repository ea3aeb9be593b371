#include "common/protocol/handshake.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <thread>

#include "common/base/text.hpp"
#include "common/os/packet_socket.hpp"
#include "common/os/shortage.hpp"
#include "common/os/standard_numbers.hpp"
#include "common/protocol/constants.hpp"
#include "common/protocol/daemon_directories.hpp"
#include "common/protocol/wire_error.hpp"

namespace clmux::common {
namespace {

/// The daemon itself waits two seconds for the worker's exit.
constexpr std::chrono::seconds inquiry_time{3};
constexpr std::chrono::milliseconds retry_interval{50};

bool await_answer(const descriptor& socket, std::chrono::seconds patience) {
  const auto deadline = clock::now() + patience;
  pollfd watched{socket.get(), POLLIN};
  for (;;) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - clock::now()).count();
    const int ready = ::poll(&watched, 1, std::max(0, static_cast<int>(left)));
    if (ready >= 0 || errno != EINTR) return ready > 0;
  }
}

/// Never destroyed: the library's threads outlive its statics.
const std::filesystem::path& first_working_directory() {
  std::error_code unknown;
  static const auto& directory = *new std::filesystem::path{std::filesystem::current_path(unknown)};
  return directory;
}

/// Before the program can change directory.
[[gnu::constructor]] void note_working_directory() { first_working_directory(); }

/// A relative name was most likely meant from where the program started. Either way it must outlast a `chdir`.
std::string absolute_directory(const std::string& name) {
  if (name.starts_with('/')) return name;
  std::error_code unknown;
  const std::filesystem::path meant = first_working_directory() / name;
  if (std::filesystem::exists(meant / session_socket_name, unknown)) return meant;
  return std::filesystem::current_path(unknown) / name;
}

result<descriptor> connect_once(const std::string& directory, std::chrono::seconds patience) {
  auto address = socket_address(directory + "/" + session_socket_name);
  // The daemon may have been given a short, relative name for a directory whose full one does not fit in an address.
  const auto open_directory = [&] { return ::open(directory.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC); };
  const descriptor opened{address ? -1 : above_standard_numbers(open_directory)};
  if (opened) address = socket_address(fmt::format("/proc/self/fd/{}/{}", opened.get(), session_socket_name));
  if (!address) return fail(error_code::daemon_unavailable, "{}", printable(address.error().message));
  descriptor socket{above_standard_numbers([] { return ::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0); })};
  if (!socket) return fail_to_open("cannot create a socket");
  const timeval limit{.tv_sec = patience.count()};
  ::setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
  if (TEMP_FAILURE_RETRY(::connect(socket.get(), reinterpret_cast<const sockaddr*>(&*address), sizeof *address)) == 0) {
    return socket;
  }
  const int cause = errno;
  if (cause == EACCES) {
    return fail(error_code::permission_denied,
                "this user may not use the clmux daemon in {}: ask to join the group that owns its {}",
                printable(directory), session_socket_name);
  }
  auto absent =
      fail(error_code::daemon_unavailable,
           "no clmux daemon is listening in {} ({}): start clmuxd, set CLMUX_DIR to a daemon's directory, or use "
           "`clmuxctl run -- COMMAND`",
           printable(directory), std::generic_category().message(cause));
  absent.value().state = cause == ENOENT || cause == ECONNREFUSED ? condition::nobody_listens : condition::unanswered;
  return absent;
}

}  // namespace

std::string daemon_directory() {
  const std::vector<std::string> candidates = daemon_directories();
  return absolute_directory(*std::find_if(candidates.begin(), candidates.end() - 1, [](const std::string& directory) {
    return connect_to_daemon(directory).has_value();
  }));
}

bool is_granted(const std::string& directory) {
  return ::access(fmt::format("{}/{}", directory, grant_file_name).c_str(), F_OK) == 0;
}

result<descriptor> connect_to_daemon(const std::string& directory, std::chrono::seconds patience) {
  // Nothing holds a grant's socket between two daemons, as systemd holds the daemon's own.
  for (const auto deadline = clock::now() + patience;; std::this_thread::sleep_for(retry_interval)) {
    auto socket = connect_once(directory, patience);
    if (!failed_as(socket, condition::nobody_listens) || clock::now() >= deadline || !is_granted(directory))
      return socket;
  }
}

result<greeting> say_hello(const descriptor& socket, v1::Hello hello, std::span<const int> attachments,
                           std::chrono::seconds patience) {
  hello.set_version(protocol_version);
  // A daemon that refuses at once may have closed already, and its answer is still there to read.
  const auto sent = send_packet(socket, hello, blocking::yes, attachments);
  if (!sent && !failed_as(sent, condition::hung_up)) return pass_on(sent);
  if (!await_answer(socket, patience)) {
    return fail(error_code::daemon_unavailable, "the clmux daemon did not answer in {} s: see its log, or restart it",
                patience.count());
  }
  greeting answer;
  auto received = receive_packet(socket, answer.welcome, blocking::no);
  if (!received) {
    if (!failed_as(received, condition::hung_up)) return pass_on(received);
    return tl::unexpected{error{error_code::daemon_unavailable,
                                "the clmux daemon hung up without an answer: see its log, and try again",
                                condition::hung_up}};
  }
  if (answer.welcome.has_error()) {
    auto refusal = from_wire(answer.welcome.error());
    if (answer.welcome.expects_successor()) refusal.value().state = condition::restarting;
    return refusal;
  }
  answer.attachments = std::move(*received);
  return answer;
}

bool hello_retries::allow_another(const error& failure) {
  constexpr int most_hang_ups = 5;
  if (failure.state == condition::hung_up) return ++m_hang_ups < most_hang_ups;
  if (failure.state != condition::restarting || clock::now() >= m_deadline) return false;
  std::this_thread::sleep_for(retry_interval);
  return true;
}

result<greeting> call_daemon(const std::string& directory, const v1::Hello& hello, std::chrono::seconds patience) {
  for (hello_retries retries{patience};;) {
    auto socket = connect_to_daemon(directory, patience);
    if (!socket) return pass_on(socket);
    auto answer = say_hello(*socket, hello, {}, patience);
    if (answer) answer->socket = std::move(*socket);
    if (answer || !retries.allow_another(answer.error())) return answer;
  }
}

result<v1::DeviceList> list_devices(const std::string& directory, std::chrono::seconds patience) {
  v1::Hello hello;
  hello.mutable_list_devices();
  return call_daemon(directory, hello, patience).map([](const greeting& answer) { return answer.welcome.devices(); });
}

result<std::string> inquire(const std::string& directory, std::uint64_t worker) {
  v1::Hello hello;
  hello.mutable_inquire()->set_worker(worker);
  return connect_to_daemon(directory, inquiry_time)
      .and_then([&](const descriptor& socket) { return say_hello(socket, hello, {}, inquiry_time); })
      .map([](const greeting& answer) { return answer.welcome.fate(); });
}

}  // namespace clmux::common
