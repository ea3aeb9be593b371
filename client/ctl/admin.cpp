#include "client/ctl/admin.hpp"

#include <sys/socket.h>

#include <future>
#include <thread>

#include <grpcpp/create_channel_posix.h>

#include "client/session/handshake.hpp"
#include "clmux/v1/control.grpc.pb.h"
#include "common/base/text.hpp"
#include "common/os/process_state.hpp"
#include "common/protocol/constants.hpp"
#include "common/protocol/wire_error.hpp"

namespace clmux::ctl {

using common::error_code;
using common::result;

namespace {

constexpr std::chrono::milliseconds patience_step{100};
constexpr std::chrono::seconds longest_stop{2};
/// The daemon answers in 2 s whatever its workers do, but one that is starting must first list the devices.
constexpr std::chrono::seconds longest_silence{20};

/// 0 if it is out of sight.
pid_t listener_of(const common::descriptor& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer.pid;
}

/// `is_done` waits for up to a step. Steps are counted, so time in which this process itself is stopped is not.
result<> await_daemon(pid_t daemon, const std::function<bool()>& is_done) {
  std::chrono::milliseconds stopped{};
  for (std::chrono::milliseconds silent{}; !is_done(); silent += patience_step) {
    stopped = common::is_stopped(daemon) ? stopped + patience_step : std::chrono::milliseconds{};
    if (stopped >= longest_stop) {
      return common::fail(error_code::daemon_unavailable,
                          "the clmux daemon does not answer, as it has been stopped: continue it with `kill -CONT {}`",
                          daemon);
    }
    if (silent >= longest_silence) {
      return common::fail(error_code::daemon_unavailable,
                          "the clmux daemon did not answer in {} s: see its log, or restart it",
                          longest_silence.count());
    }
  }
  return {};
}

result<detail::greeting> greet_daemon(const v1::Hello& hello) {
  const std::string directory = detail::daemon_directory();
  const auto socket = detail::connect_to_daemon(directory, longest_stop);
  if (!socket) return common::pass_on(socket);
  const pid_t daemon = listener_of(*socket);
  const auto is_running = [daemon] {
    if (!common::is_stopped(daemon)) return true;
    std::this_thread::sleep_for(patience_step);
    return false;
  };
  return await_daemon(daemon, is_running).and_then([&] {
    return detail::call_daemon(directory, hello, longest_silence);
  });
}

}  // namespace

result<v1::DeviceList> ask_for_devices() {
  v1::Hello hello;
  hello.mutable_list_devices();
  return greet_daemon(hello).map([](const detail::greeting& answer) { return answer.welcome.devices(); });
}

struct admin::channel {
  /// The token is good for as long as this is open.
  common::descriptor socket;
  std::string token;
  v1::Admin::Stub stub;

  template <typename Request, typename Reply>
  result<Reply> ask(grpc::Status (v1::Admin::Stub::*method)(grpc::ClientContext*, const Request&, Reply*),
                    const Request& request) {
    grpc::ClientContext call;
    call.AddMetadata(common::token_key, token);
    Reply reply;
    auto answer = std::async(std::launch::async, [&] { return (stub.*method)(&call, request, &reply); });
    const result<> answered =
        await_daemon(listener_of(socket), [&] { return answer.wait_for(patience_step) == std::future_status::ready; });
    if (!answered) {
      call.TryCancel();
      return common::pass_on(answered);
    }
    const grpc::Status outcome = answer.get();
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
  auto greeting = greet_daemon(hello);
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

result<v1::MakeGrantReply> admin::call(const v1::MakeGrantRequest& request) const {
  return m_channel->ask(&v1::Admin::Stub::MakeGrant, request);
}

result<v1::EndGrantReply> admin::call(const v1::EndGrantRequest& request) const {
  return m_channel->ask(&v1::Admin::Stub::EndGrant, request);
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
