#include "client/ctl/admin.hpp"

#include <grpcpp/create_channel_posix.h>

#include "client/session/handshake.hpp"
#include "clmux/v1/control.grpc.pb.h"
#include "common/base/text.hpp"
#include "common/protocol/constants.hpp"
#include "common/protocol/wire_error.hpp"

namespace clmux::ctl {

using common::error_code;
using common::result;

struct admin::channel {
  /// The token is good for as long as this is open.
  common::descriptor socket;
  std::string token;
  v1::Admin::Stub stub;

  template <typename Request, typename Reply>
  result<Reply> ask(grpc::Status (v1::Admin::Stub::*method)(grpc::ClientContext*, const Request&, Reply*),
                    const Request& request) {
    constexpr std::chrono::seconds answer_time{60};
    grpc::ClientContext call;
    call.AddMetadata(common::token_key, token);
    call.set_deadline(std::chrono::system_clock::now() + answer_time);
    Reply reply;
    const grpc::Status outcome = (stub.*method)(&call, request, &reply);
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
};

result<admin> admin::connect() {
  v1::Hello hello;
  hello.mutable_administer();
  auto greeting = detail::call_daemon(detail::daemon_directory(), hello);
  if (!greeting) return common::pass_on(greeting);
  if (!greeting->welcome.has_admitted() || greeting->attachments.empty()) {
    return common::fail(error_code::daemon_unavailable, "the answer is not a clmux daemon's: check CLMUX_DIR");
  }
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(common::max_rpc_size);
  const auto rpc =
      grpc::CreateCustomInsecureChannelFromFd("clmuxd", greeting->attachments.front().release(), arguments);
  return admin{std::make_shared<channel>(
      channel{std::move(greeting->socket), greeting->welcome.admitted().token(), v1::Admin::Stub{rpc}})};
}

result<v1::Status> admin::call(const v1::GetStatusRequest& request) const {
  return m_channel->ask(&v1::Admin::Stub::GetStatus, request);
}

result<v1::ChangeLimitsReply> admin::call(const v1::ChangeLimitsRequest& request) const {
  return m_channel->ask(&v1::Admin::Stub::ChangeLimits, request);
}

result<v1::EndSessionsReply> admin::call(const v1::EndSessionsRequest& request) const {
  return m_channel->ask(&v1::Admin::Stub::EndSessions, request);
}

result<v1::ReloadReply> admin::call(const v1::ReloadRequest& request) const {
  return m_channel->ask(&v1::Admin::Stub::Reload, request);
}

result<v1::DrainReply> admin::call(const v1::DrainRequest& request) const {
  return m_channel->ask(&v1::Admin::Stub::Drain, request);
}

result<v1::ExplainReply> admin::call(const v1::ExplainRequest& request) const {
  return m_channel->ask(&v1::Admin::Stub::Explain, request);
}

result<v1::StartRecordingReply> admin::call(const v1::StartRecordingRequest& request) const {
  return m_channel->ask(&v1::Admin::Stub::StartRecording, request);
}

result<v1::ReadRecordingReply> admin::call(const v1::ReadRecordingRequest& request) const {
  return m_channel->ask(&v1::Admin::Stub::ReadRecording, request);
}

}  // namespace clmux::ctl
