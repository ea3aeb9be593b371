#include "server/worker/programs/compiler_process.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <thread>

#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <google/protobuf/util/delimited_message_util.h>

#include "common/os/packet_socket.hpp"
#include "common/protocol/wire_error.hpp"
#include "server/device/backends.hpp"

namespace clmux::server {
namespace {

namespace delimited = google::protobuf::util;

/// A build cannot be stopped in any other way.
void exit_on_hang_up(int socket) {
  pollfd awaited{socket, POLLRDHUP};
  TEMP_FAILURE_RETRY(::poll(&awaited, 1, -1));
  std::_Exit(EXIT_SUCCESS);
}

void serve_builds(driver& device, int socket) {
  const std::chrono::milliseconds idle_time = compiler_traits_of(device.info()).idle_time;
  google::protobuf::io::FileInputStream input{socket};
  for (pollfd awaited{socket, POLLIN}; ::poll(&awaited, 1, static_cast<int>(idle_time.count())) > 0;) {
    v1::BuildRequest request;
    if (!delimited::ParseDelimitedFromZeroCopyStream(&request, &input, nullptr)) return;
    auto built = device.build(request, request.code(), nullptr, [] { return common::result<>{}; });
    internal::Compilation answer;
    if (built) answer = std::move(built->description);
    if (!built) common::to_wire(built.error(), *answer.mutable_error());
    if (!delimited::SerializeDelimitedToFileDescriptor(answer, socket)) return;
  }
}

[[noreturn]] void be_compiler(const internal::Start& settings, const confinement& plan, const std::string& directory,
                              int socket, int output) try {
  ::prctl(PR_SET_NAME, "clmux-compiler");
  // PoCL waits for its linker.
  std::signal(SIGCHLD, SIG_DFL);
  ::dup2(output, STDOUT_FILENO);
  ::dup2(output, STDERR_FILENO);
  const auto device = plan.enter().and_then([&](const v1::Confinement&) -> common::result<std::unique_ptr<driver>> {
    if (::chdir(directory.c_str()) != 0) return common::fail_system("cannot enter its directory");
    std::thread{exit_on_hang_up, socket}.detach();
    return open_compiler(settings);
  });
  v1::Reply greeting;
  if (!device) common::to_wire(device.error(), *greeting.mutable_error());
  if (delimited::SerializeDelimitedToFileDescriptor(greeting, socket) && device) serve_builds(**device, socket);
  std::_Exit(EXIT_SUCCESS);
} catch (const std::exception& failure) {
  std::fputs(failure.what(), stderr);
  std::_Exit(EXIT_FAILURE);
}

/// It is not confined, so it reads nothing but its orders, and never loads a driver.
[[noreturn]] void start_compilers(const internal::Start& settings, const confinement& plan, common::descriptor worker) {
  ::prctl(PR_SET_NAME, "clmux-starter");
  if (!settings.confine().off()) ::prctl(PR_SET_DUMPABLE, 0);
  std::signal(SIGCHLD, SIG_IGN);
  prepare_for_one_queue();
  for (;;) {
    internal::StartCompiler order;
    const auto files = common::receive_packet(worker, order, common::blocking::yes);
    if (!files) std::_Exit(EXIT_SUCCESS);
    if (files->size() != 2 || ::fork() != 0) continue;
    worker.reset();
    be_compiler(settings, plan, order.directory(), files->front().get(), files->back().get());
  }
}

}  // namespace

common::result<common::descriptor> fork_compiler_starter(const internal::Start& settings, const confinement& plan) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return common::fail_system("cannot create a socket pair");
  common::descriptor near_end{ends[0]};
  const common::descriptor far_end{ends[1]};
  const pid_t child = ::fork();
  if (child < 0) return common::fail_system("cannot start a process (raise the daemon's `ulimit -u`)");
  if (child != 0) return near_end;

  // Whoever has the other end of one of the worker's sockets must see it close when the worker exits.
  constexpr int only_descriptor = STDERR_FILENO + 1;
  ::dup2(far_end.get(), only_descriptor);
  ::closefrom(only_descriptor + 1);
  start_compilers(settings, plan, common::descriptor{only_descriptor});
}

}  // namespace clmux::server
