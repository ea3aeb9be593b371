#include "server/worker/supervisor_channel.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <map>

#include <spdlog/spdlog.h>

#include "common/os/packet_socket.hpp"
#include "common/protocol/wire_error.hpp"

namespace clmux::server {
namespace {

using common::descriptor;
using common::error_code;
using common::pass_on;
using common::result;
using common::session_id;

/// The descriptors of an Adopt.
enum attachment : std::size_t { connection_at, ledger_at, ring_at };

/// A session's socket, its doorbell and its gRPC connection.
constexpr std::size_t descriptors_per_session = 3;
/// For the driver and gRPC, and for what passes through: segments, builds, handovers and the next refusal.
constexpr std::size_t kept_descriptors = 96;

result<> check_descriptors(std::size_t sessions) {
  rlimit files{};
  if (::getrlimit(RLIMIT_NOFILE, &files) != 0 ||
      (sessions + 1) * descriptors_per_session + kept_descriptors <= files.rlim_cur)
    return {};
  return common::fail(
      error_code::limit_exceeded,
      "the device's worker has {} sessions, all that its limit of {} open files allows: try again later, "
      "or raise the daemon's `ulimit -n` (LimitNOFILE)",
      sessions, files.rlim_cur);
}

result<std::optional<session_ring>> open_ring(const internal::Adopt& order,
                                              const std::vector<descriptor>& attachments) {
  if (!order.attach().ring()) return std::nullopt;
  auto memory = common::mapping::open(attachments.at(ring_at));
  if (!memory) return pass_on(memory);
  if (memory->bytes().size() < common::layout_size(order.version()))
    return common::fail(error_code::invalid, "the ring's memfd is too small");
  return common::make_doorbell().map([&](descriptor doorbell) {
    return std::optional{session_ring{std::move(*memory), std::move(doorbell)}};
  });
}

result<std::optional<common::mapping>> open_progress(const internal::Adopt& order, descriptor& file) {
  if (!order.attach().progress()) return std::nullopt;
  return common::create_segment(sizeof(common::progress_layout))
      .and_then([&](descriptor made) { return common::mapping::open(file = std::move(made)); })
      .map([](common::mapping memory) { return std::optional{std::move(memory)}; });
}

supervisor_requests::answer read_answer(const internal::Answer& answer, result<std::vector<descriptor>>& attachments) {
  if (answer.has_error()) return common::from_wire(answer.error());
  if (!attachments) return pass_on(attachments);
  return supervisor_requests::granted{attachments->empty() ? descriptor{} : std::move(attachments->front()),
                                      answer.slab()};
}

/// The main thread's.
class order_reader {
 public:
  order_reader(const descriptor& supervisor, worker& device, worker_service& service)
      : m_supervisor{supervisor}, m_worker{device}, m_service{service} {}

  /// False once there will be no more.
  bool take_one() {
    internal::Order order;
    auto attachments = common::receive_packet(m_supervisor, order, common::blocking::yes);
    if (!attachments && !failed_as(attachments, common::condition::no_descriptors)) return false;
    if (order.has_adopt()) {
      adopt_or_refuse(order.adopt(), attachments);
    } else if (order.has_take_census()) {
      m_worker.take_census(order.take_census());
    } else if (order.has_set_limits()) {
      m_worker.set_limits(session_id{order.set_limits().session()}, order.set_limits().limits());
    } else if (order.has_end_session()) {
      const common::error cause = common::from_wire(order.end_session().cause()).value();
      m_worker.end_session(session_id{order.end_session().session()}, &cause);
    } else if (order.has_set_tracing()) {
      m_worker.set_tracing(session_id{order.set_tracing().session()}, order.set_tracing().tracing());
    } else if (order.has_question()) {
      m_worker.ask(order.question());
    } else if (order.has_answer()) {
      m_worker.requests().deliver(order.answer().number(), read_answer(order.answer(), attachments));
    } else if (order.has_separation()) {
      m_worker.separate(order.separation());
    } else if (order.has_retire()) {
      m_worker.retire(order.retire());
    }
    return true;
  }

 private:
  void adopt_or_refuse(const internal::Adopt& order, result<std::vector<descriptor>>& attachments) {
    const result<> adopted = attachments ? adopt(order, *attachments) : pass_on(attachments);
    if (adopted) return;
    spdlog::warn("refusing process {}: {}", order.pid(), adopted.error().message);
    v1::Welcome welcome;
    welcome.set_version(order.version());
    common::to_wire(adopted.error(), *welcome.mutable_error());
    if (attachments) static_cast<void>(common::send_packet(attachments->front(), welcome, common::blocking::no));
    internal::Report message;
    message.set_session_ended(order.session());
    report(m_supervisor, message);
  }

  /// On failure the connection is still the caller's.
  result<> adopt(const internal::Adopt& order, std::vector<descriptor>& attachments) {
    if (auto room = check_descriptors(m_worker.session_count()); !room) return room;
    auto ring = open_ring(order, attachments);
    if (!ring) return pass_on(ring);
    auto ledger = ledger_of(order, attachments.at(ledger_at));
    if (!ledger) return pass_on(ledger);
    welcome_files handed;
    auto progress = open_progress(order, handed.progress);
    if (!progress) return pass_on(progress);
    auto connection = common::make_rpc_connection();
    if (!connection) return pass_on(connection);
    handed.rpc = std::move(connection->client_end);

    v1::Welcome welcome;
    welcome.set_version(order.version());
    v1::Welcome::Attached& attached = *welcome.mutable_attached();
    attached.set_token(connection->token);
    attached.set_progress(progress->has_value());
    attached.set_window(common::window);
    attached.set_worker(static_cast<std::uint64_t>(::getpid()));
    attached.set_traced(order.tracing() != internal::TRACING_OFF);
    *attached.mutable_device() = m_worker.device();

    // Served first, so that the client never waits for it. The server lets go once nobody holds the other end.
    m_service.serve(std::move(connection->server_end));
    m_worker.open_session({{session_id{order.session()}, order.pid(), order.uid(), order.name(), connection->token},
                           order.limits(),
                           std::move(*ledger),
                           std::move(attachments[connection_at]),
                           std::move(*ring),
                           order.tracing(),
                           order.version(),
                           std::move(*progress)},
                          std::move(welcome), std::move(handed));
    return {};
  }

  result<std::shared_ptr<user_memory>> ledger_of(const internal::Adopt& order, const descriptor& segment) {
    std::weak_ptr<user_memory>& known = m_ledgers[order.uid()];
    if (auto ledger = known.lock()) return ledger;
    auto opened = user_memory::open(segment, order.ledger_line());
    if (opened) known = *opened;
    return opened;
  }

  const descriptor& m_supervisor;
  worker& m_worker;
  worker_service& m_service;
  std::map<std::uint32_t, std::weak_ptr<user_memory>> m_ledgers;
};

}  // namespace

void report(const descriptor& supervisor, const internal::Report& message) {
  static_cast<void>(common::send_packet(supervisor, message, common::blocking::yes));
}

void serve_supervisor(const descriptor& supervisor, worker& device, worker_service& service) {
  order_reader orders{supervisor, device, service};
  while (orders.take_one()) continue;
}

}  // namespace clmux::server
