#include "server/supervisor/accept/acceptor.hpp"

#include <sys/socket.h>

#include <spdlog/spdlog.h>

#include "common/os/packet_socket.hpp"
#include "server/supervisor/accept/descriptor_budget.hpp"

namespace clmux::supervisor {
namespace {

using common::descriptor;
using common::error_code;
using std::chrono::milliseconds;

constexpr milliseconds accept_pause{100};

}  // namespace

common::result<> acceptor::open(const socket_directory& sockets) {
  auto sessions = m_loop.on_input(sockets.session_socket(), [this, &sockets] {
    // Descriptors share this flag with their copies, so leaving it off lets the worker choose.
    if (auto connection = accept(sockets.session_socket(), m_sessions, 0)) await_hello(std::move(connection));
  });
  if (!sessions) return common::pass_on(sessions);
  auto control = m_loop.on_input(sockets.control_socket(), [this, &sockets] {
    auto connection = accept(sockets.control_socket(), m_control, SOCK_NONBLOCK);
    if (may_keep(connection, claim::anonymous)) m_notify.on_anonymous(std::move(connection));
  });
  if (!control) return common::pass_on(control);
  m_sessions.arrivals = std::move(*sessions);
  m_control.arrivals = std::move(*control);
  return {};
}

common::result<std::unique_ptr<acceptor::entrance>> acceptor::open_grant(
    const descriptor& socket, const std::shared_ptr<const v1::Grant>& grant) {
  auto door = std::make_unique<entrance>();
  auto arrivals = m_loop.on_input(socket, [this, &socket, grant, opened = door.get()] {
    if (auto connection = accept(socket, *opened, 0)) await_hello(std::move(connection), grant);
  });
  if (!arrivals) return common::pass_on(arrivals);
  door->arrivals = std::move(*arrivals);
  return door;
}

void acceptor::refuse_visitors(uid_t user, const common::error& cause) {
  std::erase_if(m_visitors, [&](const auto& each) {
    const caller& guest = each.second.guest;
    if (guest.who.uid == user) guest.refuse(cause);
    return guest.who.uid == user;
  });
}

descriptor acceptor::accept(const descriptor& socket, entrance& door, int flags) {
  descriptor connection{::accept4(socket.get(), nullptr, nullptr, SOCK_CLOEXEC | flags)};
  if (connection || errno == EAGAIN || errno == ECONNABORTED) return connection;
  if (!std::exchange(door.warned, true)) {
    spdlog::warn("{}: clients wait until others leave; raise the daemon's limit on open files",
                 common::fail_system("cannot accept a connection").value().message);
  }
  // The connection is still queued, so the socket would wake the loop again at once.
  door.arrivals.enable(false);
  door.pause = m_loop.after(accept_pause, [&door] { door.arrivals.enable(true); });
  return {};
}

void acceptor::await_hello(descriptor connection, const std::shared_ptr<const v1::Grant>& grant) {
  caller guest{std::move(connection)};
  const auto who = grant ? admit_to_grant(guest.connection, grant) : m_access.admit(guest.connection);
  if (!who) return guest.refuse(who.error());
  guest.who = *who;

  const std::uint64_t arrival = ++m_last_arrival;
  auto input = m_loop.on_input(guest.connection, [this, arrival] { read_hello(arrival); });
  if (!input) return guest.refuse({error_code::limit_exceeded, "the clmux daemon " + input.error().message});
  const std::uint64_t hello_time = m_limits.of({}).hello_time();
  watch deadline = m_loop.after(milliseconds{hello_time}, [this, arrival, hello_time] {
    turn_away(arrival,
              {error_code::limit_exceeded,
               fmt::format("this program sent nothing in the clmux daemon's `hello_time` of {}: send the Hello "
                           "straight after connecting, or have the limit raised",
                           quantity_text(hello_time, any_time))});
  });
  const bool in_reserve = !may_keep(guest.connection, claim::newcomer);
  m_visitors.emplace(arrival, visitor{std::move(guest), in_reserve, std::move(*input), std::move(deadline)});

  // The connection that has been silent for longest is dropped, not the newest, so that idle connections cannot shut
  // `clmuxctl` out.
  const std::size_t share = idle_connections_per_user();
  if (const auto oldest = surplus(share, [&](const visitor& each) { return each.guest.who.uid == who->uid; })) {
    turn_away(*oldest, {error_code::limit_exceeded,
                        fmt::format("user {} has more than {} connections to the clmux daemon that have sent no Hello: "
                                    "send it straight after connecting",
                                    who->uid, share)});
  }
  if (!in_reserve) return;
  if (!std::exchange(m_warned_of_shortage, true)) spdlog::warn("refusing newcomers: {}", descriptor_shortage().message);
  if (const auto oldest = surplus(idle_connections_in_reserve(), [](const visitor& each) { return each.in_reserve; })) {
    turn_away(*oldest, descriptor_shortage());
  }
}

std::optional<std::uint64_t> acceptor::surplus(std::size_t most,
                                               const std::function<bool(const visitor&)>& counts) const {
  if (m_visitors.size() <= most) return std::nullopt;
  std::optional<std::uint64_t> oldest;
  std::size_t count = 0;
  for (const auto& [arrival, each] : m_visitors) {
    if (counts(each) && count++ == 0) oldest = arrival;
  }
  return count > most ? oldest : std::nullopt;
}

void acceptor::turn_away(std::uint64_t arrival, const common::error& cause) {
  if (read_hello(arrival)) return;
  m_visitors.at(arrival).guest.refuse(cause);
  m_visitors.erase(arrival);
}

bool acceptor::read_hello(std::uint64_t arrival) {
  v1::Hello hello;
  auto received = common::receive_packet(m_visitors.at(arrival).guest.connection, hello, common::blocking::no);
  if (failed_as(received, common::condition::would_block)) return false;
  caller guest = std::move(m_visitors.at(arrival).guest);
  m_visitors.erase(arrival);
  if (received) {
    guest.attachments = std::move(*received);
    m_notify.on_hello(std::move(guest), hello);
  } else if (!failed_as(received, common::condition::hung_up)) {
    guest.refuse({received.error().code, "the clmux daemon " + received.error().message});
  }
  return true;
}

}  // namespace clmux::supervisor
