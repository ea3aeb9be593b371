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
#include "server/worker/worker.hpp"
#include "server/worker/worker_service.hpp"

namespace clmux::server {
namespace {

using common::descriptor;
using common::error_code;
using common::result;

constexpr int supervisor_socket = 3;

/// If the supervisor has gone, the main thread is about to find out.
void report(const descriptor& supervisor, const internal::Report& message) {
  static_cast<void>(common::send_packet(supervisor, message, common::blocking::yes));
}

void report_end(const descriptor& supervisor, common::session_id session) {
  internal::Report message;
  message.set_session_ended(common::raw(session));
  report(supervisor, message);
}

result<std::optional<session_ring>> open_ring(const internal::Adopt& order,
                                              const std::vector<descriptor>& attachments) {
  if (!order.attach().ring()) return std::nullopt;
  if (attachments.size() != 3)
    return common::fail(error_code::invalid, "a Hello that asks for a ring must carry its memfd");
  auto memory = common::mapping::open(attachments[2]);
  if (!memory) return common::pass_on(memory);
  if (memory->bytes().size() < sizeof(common::channel_layout))
    return common::fail(error_code::invalid, "the ring's memfd is too small");
  return common::make_doorbell().map([&](descriptor doorbell) {
    return std::optional{session_ring{std::move(*memory), std::move(doorbell)}};
  });
}

/// On failure the connection is still the caller's.
result<> adopt(worker& device, worker_service& service, const internal::Adopt& order,
               std::vector<descriptor>& attachments) {
  auto ring = open_ring(order, attachments);
  if (!ring) return common::pass_on(ring);
  auto connection = common::make_rpc_connection();
  if (!connection) return common::pass_on(connection);

  v1::Welcome welcome;
  welcome.set_version(order.version());
  welcome.mutable_attached()->set_token(connection->token);
  welcome.mutable_attached()->set_window(common::window);
  *welcome.mutable_attached()->mutable_device() = device.device();

  const auto session =
      device.open_session({common::session_id{order.session()}, order.pid(), order.uid(), connection->token},
                          std::move(attachments[0]), std::move(*ring));
  service.serve(std::move(connection->server_end));
  std::vector<int> handed{connection->client_end.get()};
  if (session->ring() != nullptr) handed.push_back(session->ring()->doorbell.get());
  if (!common::send_packet(session->socket(), welcome, common::blocking::no, handed)) device.close_session(*session);
  return {};
}

void refuse(const descriptor& client, const internal::Adopt& order, const common::error& cause) {
  spdlog::warn("refusing process {}: {}", order.pid(), cause.message);
  v1::Welcome welcome;
  welcome.set_version(order.version());
  common::to_wire(cause, *welcome.mutable_error());
  static_cast<void>(common::send_packet(client, welcome, common::blocking::no));
}

void take_orders(const descriptor& supervisor, worker& device, worker_service& service) {
  for (;;) {
    internal::Order order;
    auto attachments = common::receive_packet(supervisor, order, common::blocking::yes);
    if (!attachments && attachments.error().system_code != EMFILE) return;
    if (order.has_take_census()) {
      internal::Report message;
      *message.mutable_census() = device.take_census();
      message.mutable_census()->set_number(order.take_census());
      report(supervisor, message);
      continue;
    }
    if (order.has_retire()) return;
    if (!order.has_adopt()) continue;
    if (attachments) {
      const result<> adopted = adopt(device, service, order.adopt(), *attachments);
      if (adopted) continue;
      refuse(attachments->front(), order.adopt(), adopted.error());
    } else {
      spdlog::warn("refusing process {}: {}", order.adopt().pid(), attachments.error().message);
    }
    report_end(supervisor, common::session_id{order.adopt().session()});
  }
}

result<std::unique_ptr<worker>> start(const descriptor& supervisor, const internal::Start& settings) {
  // Compilers search the working directory for includes, and the daemon's is none of a client's business.
  if (::chdir(settings.scratch_directory().c_str()) != 0)
    return common::fail_system("cannot enter the worker's directory");
  return capture_standard_output().and_then([&] {
    return worker::start(settings, [&supervisor](common::session_id session) { report_end(supervisor, session); });
  });
}

/// Threads of the driver and of gRPC are still running at the end, so nothing is destroyed.
[[noreturn]] void run() {
  const descriptor supervisor{supervisor_socket};
  internal::Order first;
  if (::fcntl(supervisor.get(), F_SETFD, FD_CLOEXEC) != 0 ||
      !common::receive_packet(supervisor, first, common::blocking::yes)) {
    spdlog::error("this program is for clmuxd to start: run clmuxd instead");
    std::_Exit(EXIT_FAILURE);
  }
  internal::Report answer;
  if (first.has_list_devices()) {
    *answer.mutable_devices() = discover_devices();
    report(supervisor, answer);
    std::_Exit(EXIT_SUCCESS);
  }
  const auto device = start(supervisor, first.start());
  if (!device) {
    common::to_wire(device.error(), *answer.mutable_failed());
    report(supervisor, answer);
    std::_Exit(EXIT_FAILURE);
  }
  const auto service = worker_service::start(**device);
  answer.mutable_ready();
  report(supervisor, answer);
  take_orders(supervisor, **device, *service);
  (*device)->stop();
  std::_Exit(EXIT_SUCCESS);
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
