// clmux-worker: takes the supervisor's orders on the main thread.

#include <fcntl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include <spdlog/cfg/env.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include "common/packet_socket.hpp"
#include "common/wire_error.hpp"
#include "server/device/output_capture.hpp"
#include "server/worker/orders.hpp"

namespace clmux::server {
namespace {

using common::descriptor;
using common::result;

constexpr int supervisor_socket = 3;

result<std::unique_ptr<worker>> start(const descriptor& supervisor, const internal::Start& settings,
                                      const descriptor& activity) {
  // Compilers search the working directory for includes, and the daemon's is none of a client's business.
  if (::chdir(settings.scratch_directory().c_str()) != 0)
    return common::fail_system("cannot enter the worker's directory");
  return capture_standard_output()
      .and_then([&] { return common::mapping::open(activity); })
      .and_then([&](common::mapping record) {
        return worker::start(settings, std::move(record),
                             [&supervisor](const internal::Report& message) { report(supervisor, message); });
      });
}

/// Threads of the driver and of gRPC are still running at the end, so nothing is destroyed.
[[noreturn]] void run() {
  const descriptor supervisor{supervisor_socket};
  internal::Order first;
  auto attachments = common::receive_packet(supervisor, first, common::blocking::yes);
  if (!attachments || ::fcntl(supervisor.get(), F_SETFD, FD_CLOEXEC) != 0) {
    spdlog::error("this program is for clmuxd to start: run clmuxd instead");
    std::_Exit(EXIT_FAILURE);
  }
  internal::Report answer;
  if (first.has_list_devices()) {
    *answer.mutable_devices() = discover_devices();
    report(supervisor, answer);
    std::_Exit(EXIT_SUCCESS);
  }
  const auto device = start(supervisor, first.start(), descriptor{std::move(attachments->at(0))});
  if (!device) {
    common::to_wire(device.error(), *answer.mutable_failed());
    report(supervisor, answer);
    std::_Exit(EXIT_FAILURE);
  }
  const auto service = worker_service::start(**device);
  answer.mutable_ready();
  report(supervisor, answer);
  take_orders(supervisor, **device, *service);
  constexpr std::chrono::seconds grace{2};
  (*device)->leave(grace);
}

}  // namespace
}  // namespace clmux::server

int main() {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::signal(SIGPIPE, SIG_IGN);
  clmux::server::prepare_driver_environment();
  spdlog::set_default_logger(spdlog::stderr_logger_mt("worker"));
  spdlog::set_pattern("clmux-worker[%P]: %l: %v");
  spdlog::cfg::load_env_levels();
  clmux::server::run();
}
