#include "common/admin/admin.hpp"

#include <sys/socket.h>

#include <future>
#include <thread>

#include <grpcpp/create_channel_posix.h>

#include "clmux/v1/control.grpc.pb.h"
#include "common/base/text.hpp"
#include "common/os/process_state.hpp"
#include "common/protocol/constants.hpp"
#include "common/protocol/wire_error.hpp"

namespace clmux::common {

namespace {

constexpr std::chrono::milliseconds patience_step{100};
constexpr std::chrono::seconds longest_stop{2};
/// The daemon answers in 2 s whatever its workers do, but one that is starting must first list the devices.
constexpr std::chrono::seconds longest_silence{20};

/// The pid of the process that listens on the socket, or 0 if that is outside this PID namespace.
pid_t listener_of(const descriptor& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer.pid;
}

/// Each call of `is_done` waits for up to one step. Steps are counted instead of time, so that time in which this
/// process was stopped does not count.
result<> await_daemon(pid_t daemon, const std::function<bool()>& is_done) {
  std::chrono::milliseconds stopped{};
  for (std::chrono::milliseconds silent{}; !is_done(); silent += patience_step) {
    stopped = is_stopped(daemon) ? stopped + patience_step : std::chrono::milliseconds{};
    if (stopped >= longest_stop) {
      return fail(error_code::daemon_unavailable,
                  "the clmux daemon does not answer, as it has been stopped: continue it with `kill -CONT {}`", daemon);
    }
    if (silent >= longest_silence) {
      return fail(error_code::daemon_unavailable, "the clmux daemon did not answer in {} s: see its log, or restart it",
                  longest_silence.count());
    }
  }
  return {};
}

result<greeting> greet_daemon(const std::string& directory, const v1::Hello& hello) {
  const auto socket = connect_to_daemon(directory, longest_stop);
  if (!socket) return pass_on(socket);
  const pid_t daemon = listener_of(*socket);
  const auto is_running = [daemon] {
    if (!is_stopped(daemon)) return true;
    std::this_thread::sleep_for(patience_step);
    return false;
  };
  return await_daemon(daemon, is_running).and_then([&] { return call_daemon(directory, hello, longest_silence); });
}

}  // namespace

result<v1::DeviceList> ask_for_devices() {
  v1::Hello hello;
  hello.mutable_list_devices();
  return greet_daemon(daemon_directory(), hello).map([](const greeting& answer) { return answer.welcome.devices(); });
}

struct admin::channel {
  /// The token is good for as long as this is open.
  descriptor socket;
  std::string token;
  std::shared_ptr<grpc::Channel> rpc;

  template <typename Stub, typename Request, typename Reply>
  result<Reply> ask(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Reply*),
                    const Request& request) {
    grpc::ClientContext call;
    call.AddMetadata(token_key, token);
    Reply reply;
    auto answer = std::async(std::launch::async, [&] { return (Stub{rpc}.*method)(&call, request, &reply); });
    const result<> answered =
        await_daemon(listener_of(socket), [&] { return answer.wait_for(patience_step) == std::future_status::ready; });
    if (!answered) {
      call.TryCancel();
      return pass_on(answered);
    }
    const grpc::Status outcome = answer.get();
    if (!outcome.ok()) {
      const bool is_old = outcome.error_code() == grpc::StatusCode::UNIMPLEMENTED;
      return fail(error_code::daemon_unavailable, "the clmux daemon gave no answer ({}): {}",
                  printable(outcome.error_message()), is_old ? "upgrade it" : "see its log, and try again");
    }
    if constexpr (requires { reply.error(); }) {
      if (reply.has_error()) return from_wire(reply.error());
    }
    return reply;
  }
};

result<admin> admin::connect(const std::string& directory) {
  v1::Hello hello;
  hello.mutable_administer();
  auto greeting = greet_daemon(directory, hello);
  if (!greeting) return pass_on(greeting);
  if (!greeting->welcome.has_admitted() || greeting->attachments.empty()) {
    return fail(error_code::daemon_unavailable, "the answer is not a clmux daemon's: check CLMUX_DIR");
  }
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(max_rpc_size);
  const auto rpc =
      grpc::CreateCustomInsecureChannelFromFd("clmuxd", greeting->attachments.front().release(), arguments);
  return admin{
      std::make_shared<channel>(channel{std::move(greeting->socket), greeting->welcome.admitted().token(), rpc})};
}

result<v1::DeviceList> admin::call(const v1::ListDevicesRequest& request) const {
  return m_channel->ask(&v1::Control::Stub::ListDevices, request);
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

}  // namespace clmux::common
