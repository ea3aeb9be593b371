#include "server/kubernetes/daemon_link.hpp"

#include <sys/socket.h>

#include <grpcpp/create_channel_posix.h>

#include "clmux/v1/handshake.pb.h"
#include "common/base/text.hpp"
#include "common/os/packet_socket.hpp"
#include "common/protocol/constants.hpp"
#include "common/protocol/wire_error.hpp"

namespace clmux::kubernetes {
namespace {

using common::result;

/// The daemon answers in 2 s whatever its workers do.
constexpr std::chrono::seconds daemon_time{5};

result<common::descriptor> connect_to(const std::string& directory) {
  const auto address = common::socket_address(directory + "/" + common::session_socket_name);
  if (!address) return common::pass_on(address);
  common::descriptor socket{::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0)};
  const timeval limit{.tv_sec = daemon_time.count()};
  for (const int option : {SO_SNDTIMEO, SO_RCVTIMEO})
    ::setsockopt(socket.get(), SOL_SOCKET, option, &limit, sizeof limit);
  if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&*address), sizeof *address) == 0) return socket;
  return common::fail_system("cannot connect");
}

}  // namespace

result<daemon_link> daemon_link::open(const std::string& directory) {
  daemon_link link;
  v1::Hello hello;
  hello.set_version(common::protocol_version);
  hello.mutable_administer();
  v1::Welcome welcome;
  auto attachments =
      connect_to(directory)
          .and_then([&](common::descriptor socket) {
            link.m_socket = std::move(socket);
            return common::send_packet(link.m_socket, hello, common::blocking::yes);
          })
          .and_then([&] { return common::receive_packet(link.m_socket, welcome, common::blocking::yes); });
  if (welcome.has_error()) return common::from_wire(welcome.error());
  if (!attachments || attachments->empty()) {
    return common::fail(
        common::error_code::daemon_unavailable, "no clmux daemon answers in {} ({}): start it, or correct --daemon-dir",
        common::printable(directory), attachments ? "that is another program" : attachments.error().message);
  }
  link.m_token = welcome.admitted().token();
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(common::max_rpc_size);
  link.m_channel = grpc::CreateCustomInsecureChannelFromFd("clmuxd", attachments->front().release(), arguments);
  return link;
}

template <typename Stub, typename Request, typename Reply>
result<Reply> daemon_link::ask(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Reply*),
                               const Request& request) const {
  grpc::ClientContext call;
  call.AddMetadata(common::token_key, m_token);
  call.set_deadline(std::chrono::system_clock::now() + daemon_time);
  Reply reply;
  if (const grpc::Status outcome = (Stub{m_channel}.*method)(&call, request, &reply); !outcome.ok()) {
    const bool is_old = outcome.error_code() == grpc::StatusCode::UNIMPLEMENTED;
    return common::fail(common::error_code::daemon_unavailable, "the clmux daemon gave no answer ({}): {}",
                        common::printable(outcome.error_message()), is_old ? "upgrade it" : "see its log");
  }
  if constexpr (requires { reply.error(); }) {
    if (reply.has_error()) return common::from_wire(reply.error());
  }
  return reply;
}

result<v1::DeviceList> daemon_link::devices() const { return ask(&v1::Control::Stub::ListDevices, {}); }

result<v1::Status> daemon_link::status() const { return ask(&v1::Admin::Stub::GetStatus, {}); }

result<v1::Grant> daemon_link::make_grant(const v1::MakeGrantRequest& request) const {
  return ask(&v1::Admin::Stub::MakeGrant, request).map([](const v1::MakeGrantReply& reply) { return reply.grant(); });
}

result<> daemon_link::end_grant(const std::string& name) const {
  v1::EndGrantRequest request;
  request.set_name(name);
  return ask(&v1::Admin::Stub::EndGrant, request).map([](const v1::EndGrantReply&) {});
}

}  // namespace clmux::kubernetes
