#include "client/ctl/admin.hpp"

#include <grpcpp/create_channel_posix.h>

#include "client/session/handshake.hpp"
#include "clmux/v1/control.grpc.pb.h"
#include "common/protocol.hpp"
#include "common/text.hpp"
#include "common/wire_error.hpp"

namespace clmux::ctl {
namespace {

template <typename Request, typename Reply>
common::result<Reply> ask(grpc::Status (v1::Admin::Stub::*method)(grpc::ClientContext*, const Request&, Reply*),
                          const Request& request) {
  using common::error_code;
  constexpr std::chrono::seconds answer_time{60};

  // The token is good for as long as this connection is open.
  const auto connection = detail::connect_to_daemon();
  if (!connection) return common::pass_on(connection);
  v1::Hello hello;
  hello.mutable_administer();
  auto greeting = detail::say_hello(*connection, hello);
  if (!greeting) return common::pass_on(greeting);
  if (!greeting->welcome.has_admitted() || greeting->attachments.empty()) {
    return common::fail(error_code::daemon_unavailable, "the answer is not a clmux daemon's: check CLMUX_DIR");
  }

  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(common::max_rpc_size);
  v1::Admin::Stub admin{
      grpc::CreateCustomInsecureChannelFromFd("clmuxd", greeting->attachments.front().release(), arguments)};
  grpc::ClientContext call;
  call.AddMetadata(common::token_key, greeting->welcome.admitted().token());
  call.set_deadline(std::chrono::system_clock::now() + answer_time);
  Reply reply;
  const grpc::Status outcome = (admin.*method)(&call, request, &reply);
  if (!outcome.ok()) {
    return common::fail(error_code::daemon_unavailable,
                        "the clmux daemon gave no answer ({}): see its log, and try again",
                        common::printable(outcome.error_message()));
  }
  if constexpr (requires { reply.error(); }) {
    if (reply.has_error()) return common::from_wire(reply.error());
  }
  return reply;
}

}  // namespace

common::result<v1::Status> fetch_status() { return ask(&v1::Admin::Stub::GetStatus, v1::GetStatusRequest{}); }

common::result<v1::ChangeLimitsReply> change_limits(const v1::ChangeLimitsRequest& request) {
  return ask(&v1::Admin::Stub::ChangeLimits, request);
}

common::result<> end_sessions(const v1::Target& target) {
  v1::EndSessionsRequest request;
  *request.mutable_target() = target;
  return ask(&v1::Admin::Stub::EndSessions, request).map([](const v1::EndSessionsReply&) {});
}

}  // namespace clmux::ctl
