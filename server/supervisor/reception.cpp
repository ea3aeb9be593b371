#include "server/supervisor/reception.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <fstream>

#include <spdlog/spdlog.h>

#include "common/packet_socket.hpp"
#include "common/protocol.hpp"

namespace clmux::supervisor {
namespace {

using common::descriptor;
using common::error_code;
using common::fail;
using common::result;

constexpr std::chrono::seconds hello_time{10};
constexpr std::chrono::milliseconds accept_pause{100};

/// Empty if the process has gone, or is out of sight.
std::string process_name(pid_t pid) {
  std::array<char, 64> name{};
  std::ifstream file{fmt::format("/proc/{}/comm", pid)};
  file.read(name.data(), name.size());
  // The name may hold newlines of its own; only the last is the kernel's.
  return {name.data(), static_cast<std::size_t>(std::max<std::streamsize>(file.gcount() - 1, 0))};
}

result<> identify(client& caller) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (::getsockopt(caller.connection.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) {
    return common::fail_system("the clmux daemon cannot identify its client", error_code::permission_denied);
  }
  caller.pid = peer.pid;
  caller.uid = peer.uid;
  return {};
}

}  // namespace

result<> reception::open(const socket_directory& sockets) {
  auto sessions = m_loop.on_input(sockets.session_socket(), [this, &sockets] {
    // Descriptors share this flag with their copies, so leaving it off lets the worker choose.
    if (auto connection = accept(sockets.session_socket(), m_sessions, 0)) await_hello(std::move(connection));
  });
  if (!sessions) return common::pass_on(sessions);
  auto control = m_loop.on_input(sockets.control_socket(), [this, &sockets] {
    if (auto connection = accept(sockets.control_socket(), m_control, SOCK_NONBLOCK)) {
      serve_anonymously(std::move(connection));
    }
  });
  if (!control) return common::pass_on(control);
  m_sessions.arrivals = std::move(*sessions);
  m_control.arrivals = std::move(*control);
  return {};
}

descriptor reception::accept(const descriptor& socket, entrance& door, int flags) {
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

void reception::serve_anonymously(descriptor connection) {
  // Anyone may connect here, so half of the descriptors are kept for sessions. The lowest free number is given first.
  if (connection.get() < ::sysconf(_SC_OPEN_MAX) / 2) m_rpc.serve(std::move(connection));
}

reception::visitor* reception::keep(descriptor connection, task on_input) {
  auto input = m_loop.on_input(connection, std::move(on_input));
  if (!input) {
    spdlog::warn("closed a connection: {}", input.error().message);
    return nullptr;
  }
  const int number = connection.get();
  return &m_visitors.emplace(number, visitor{std::move(connection), std::move(*input)}).first->second;
}

void reception::await_hello(descriptor connection) {
  const int number = connection.get();
  if (visitor* guest = keep(std::move(connection), [this, number] { read_hello(number); })) {
    guest->deadline = m_loop.after(hello_time, [this, number] { m_visitors.erase(number); });
  }
}

void reception::read_hello(int number) {
  visitor& guest = m_visitors.at(number);
  v1::Hello hello;
  auto received = common::receive_packet(guest.connection, hello, common::blocking::no);
  const int cause = received ? 0 : received.error().system_code;
  if (cause == EAGAIN) return;
  client caller{.connection = std::move(guest.connection), .version = common::protocol_version};
  m_visitors.erase(number);
  if (cause == ECONNRESET) return;
  if (!received) return caller.refuse({received.error().code, "the clmux daemon " + received.error().message});

  caller.attachments = std::move(*received);
  const auto directed = identify(caller).and_then([&] { return direct(caller, hello); });
  if (!directed) caller.refuse(directed.error());
}

result<> reception::direct(client& caller, const v1::Hello& hello) {
  if (hello.version() == 0) {
    return fail(error_code::invalid, "the Hello has no protocol version: set one; this daemon's newest is {}",
                common::protocol_version);
  }
  caller.version = std::min(hello.version(), common::protocol_version);
  if (hello.has_attach()) return attach(caller, hello.attach());
  if (hello.has_administer()) return administer(caller);
  if (!hello.has_list_devices()) {
    return fail(error_code::feature_not_supported,
                "the Hello has no purpose that this clmux daemon knows: set one, or upgrade the daemon");
  }
  v1::Welcome welcome;
  *welcome.mutable_devices() = m_devices;
  caller.answer(std::move(welcome));
  return {};
}

result<> reception::attach(client& caller, const v1::Hello::Attach& request) {
  if (m_devices.devices().empty()) {
    return fail(error_code::runtime,
                "the clmux daemon found no OpenCL device: install a driver, such as pocl-opencl-icd, and restart it");
  }
  if (request.device() >= static_cast<std::uint32_t>(m_devices.devices_size())) {
    return fail(error_code::invalid, "there is no device {}: choose one that `clmuxctl devices` lists",
                request.device());
  }
  if (request.label().size() > common::max_label_size) {
    return fail(error_code::invalid, "the label is longer than {} bytes: shorten CLMUX_DOMAIN", common::max_label_size);
  }
  if (caller.attachments.size() != (request.ring() ? 1U : 0U)) {
    return fail(error_code::invalid, "the Hello must carry one descriptor if it asks for a ring, and none otherwise");
  }
  caller.name = process_name(caller.pid);
  caller.attach = request;
  // What a newer client added means nothing here, and could be too large to pass on.
  caller.attach.DiscardUnknownFields();
  m_pool.attach(std::move(caller));
  return {};
}

result<> reception::administer(client& caller) {
  auto link = common::make_rpc_connection();
  if (!link) return fail(error_code::limit_exceeded, "the clmux daemon {}: try again", link.error().message);
  const std::string token = link->token;
  m_rpc.admit(token, caller.uid);
  m_rpc.serve(std::move(link->server_end));
  v1::Welcome welcome;
  welcome.mutable_admitted()->set_token(token);
  caller.answer(std::move(welcome), std::array{link->client_end.get()});

  // An administrator has nothing more to send, so any input is its farewell.
  const task leave = [this, token, number = caller.connection.get()] {
    m_rpc.revoke(token);
    m_visitors.erase(number);
  };
  if (keep(std::move(caller.connection), leave) == nullptr) leave();
  return {};
}

}  // namespace clmux::supervisor
