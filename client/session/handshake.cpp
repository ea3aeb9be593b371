#include "client/session/handshake.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <thread>

#include "common/base/clock.hpp"
#include "common/base/text.hpp"
#include "common/os/packet_socket.hpp"
#include "common/os/shortage.hpp"
#include "common/os/standard_numbers.hpp"
#include "common/protocol/constants.hpp"
#include "common/protocol/daemon_directories.hpp"
#include "common/protocol/wire_error.hpp"

namespace clmux::detail {
namespace {

using common::condition;
using common::error_code;
using common::fail;
using common::result;

/// The daemon itself waits two seconds for the worker's exit.
constexpr std::chrono::seconds inquiry_time{3};

bool await_answer(const common::descriptor& socket, std::chrono::seconds patience) {
  const auto deadline = common::clock::now() + patience;
  pollfd watched{socket.get(), POLLIN};
  for (;;) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - common::clock::now()).count();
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
  if (std::filesystem::exists(meant / common::session_socket_name, unknown)) return meant;
  return std::filesystem::current_path(unknown) / name;
}

result<common::descriptor> connect_once(const std::string& directory, std::chrono::seconds patience) {
  auto address = common::socket_address(directory + "/" + common::session_socket_name);
  // The daemon may have been given a short, relative name for a directory whose full one does not fit in an address.
  const auto open_directory = [&] { return ::open(directory.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC); };
  const common::descriptor opened{address ? -1 : common::above_standard_numbers(open_directory)};
  if (opened)
    address = common::socket_address(fmt::format("/proc/self/fd/{}/{}", opened.get(), common::session_socket_name));
  if (!address) return fail(error_code::daemon_unavailable, "{}", common::printable(address.error().message));
  common::descriptor socket{
      common::above_standard_numbers([] { return ::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0); })};
  if (!socket) return common::fail_to_open("cannot create a socket");
  const timeval limit{.tv_sec = patience.count()};
  ::setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
  if (TEMP_FAILURE_RETRY(::connect(socket.get(), reinterpret_cast<const sockaddr*>(&*address), sizeof *address)) == 0) {
    return socket;
  }
  const int cause = errno;
  if (cause == EACCES) {
    return fail(error_code::permission_denied,
                "this user may not use the clmux daemon in {}: ask to join the group that owns its {}",
                common::printable(directory), common::session_socket_name);
  }
  auto absent =
      fail(error_code::daemon_unavailable,
           "no clmux daemon is listening in {} ({}): start clmuxd, set CLMUX_DIR to a daemon's directory, or use "
           "`clmuxctl run -- COMMAND`",
           common::printable(directory), std::generic_category().message(cause));
  absent.value().state = cause == ENOENT || cause == ECONNREFUSED ? condition::nobody_listens : condition::unanswered;
  return absent;
}

}  // namespace

std::string daemon_directory() {
  const std::vector<std::string> candidates = common::daemon_directories();
  return absolute_directory(*std::find_if(candidates.begin(), candidates.end() - 1, [](const std::string& directory) {
    return connect_to_daemon(directory).has_value();
  }));
}

result<common::descriptor> connect_to_daemon(const std::string& directory, std::chrono::seconds patience) {
  constexpr std::chrono::milliseconds retry_interval{50};
  // Nothing holds a grant's socket between two daemons, as systemd holds the daemon's own.
  for (const auto deadline = common::clock::now() + patience;; std::this_thread::sleep_for(retry_interval)) {
    auto socket = connect_once(directory, patience);
    if (!failed_as(socket, condition::nobody_listens) || common::clock::now() >= deadline ||
        ::access(fmt::format("{}/{}", directory, common::grant_file_name).c_str(), F_OK) != 0)
      return socket;
  }
}

result<greeting> say_hello(const common::descriptor& socket, v1::Hello hello, std::span<const int> attachments,
                           std::chrono::seconds patience) {
  hello.set_version(common::protocol_version);
  // A daemon that refuses at once may have closed already, and its answer is still there to read.
  const auto sent = common::send_packet(socket, hello, common::blocking::yes, attachments);
  if (!sent && !failed_as(sent, condition::hung_up)) return common::pass_on(sent);
  if (!await_answer(socket, patience)) {
    return fail(error_code::daemon_unavailable, "the clmux daemon did not answer in {} s: see its log, or restart it",
                patience.count());
  }
  greeting answer;
  auto received = common::receive_packet(socket, answer.welcome, common::blocking::no);
  if (!received) {
    if (!failed_as(received, condition::hung_up)) return common::pass_on(received);
    return tl::unexpected{common::error{error_code::daemon_unavailable,
                                        "the clmux daemon hung up without an answer: see its log, and try again",
                                        condition::hung_up}};
  }
  if (answer.welcome.has_error()) return common::from_wire(answer.welcome.error());
  answer.attachments = std::move(*received);
  return answer;
}

result<greeting> call_daemon(const std::string& directory, const v1::Hello& hello, std::chrono::seconds patience) {
  for (int tries_left = 3;; --tries_left) {
    auto socket = connect_to_daemon(directory, patience);
    if (!socket) return common::pass_on(socket);
    auto answer = say_hello(*socket, hello, {}, patience);
    if (answer) answer->socket = std::move(*socket);
    if (!failed_as(answer, condition::hung_up) || tries_left == 1) return answer;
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
      .and_then([&](const common::descriptor& socket) { return say_hello(socket, hello, {}, inquiry_time); })
      .map([](const greeting& answer) { return answer.welcome.fate(); });
}

}  // namespace clmux::detail
