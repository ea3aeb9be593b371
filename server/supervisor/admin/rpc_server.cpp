#include "server/supervisor/admin/rpc_server.hpp"

#include <future>
#include <map>

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_posix.h>

#include "clmux/v1/control.grpc.pb.h"
#include "common/protocol/constants.hpp"
#include "grpc/health/v1/health.pb.h"
#include "server/supervisor/admin/administration.hpp"

namespace clmux::supervisor {
namespace {

// Callers may be anonymous, so what they can make the daemon spend is bounded.
constexpr int max_threads = 512;
constexpr int max_request_size = 64 << 10;

/// Runs `question` on the loop's thread, and waits until it has delivered the reply or destroyed the callback.
template <typename Reply>
grpc::Status ask(event_loop& loop, Reply& reply, std::function<void(const delivery<Reply>&)> question) {
  auto promise = std::make_shared<std::promise<Reply>>();
  auto answer = promise->get_future();
  loop.post([promise = std::move(promise), question = std::move(question)] {
    question([promise](const Reply& value) { promise->set_value(value); });
  });
  try {
    reply = answer.get();
    return grpc::Status::OK;
  } catch (const std::future_error&) {
    return {grpc::StatusCode::UNAVAILABLE, "the daemon is stopping"};
  }
}

class control_service final : public v1::Control::Service {
 public:
  control_service(event_loop& loop, administration& desk, v1::DeviceList devices)
      : m_loop{loop}, m_desk{desk}, m_devices{std::move(devices)} {}

  grpc::Status ListDevices(grpc::ServerContext*, const v1::ListDevicesRequest*, v1::DeviceList* reply) override {
    *reply = m_devices;
    return grpc::Status::OK;
  }

  grpc::Status GetTotals(grpc::ServerContext*, const v1::GetTotalsRequest*, v1::Totals* reply) override {
    return ask<v1::Totals>(m_loop, *reply, [this](const delivery<v1::Totals>& deliver) { deliver(m_desk.totals()); });
  }

 private:
  event_loop& m_loop;
  administration& m_desk;
  const v1::DeviceList m_devices;
};

/// Who holds each live token. Any thread.
class token_registry {
 public:
  void admit(const std::string& token, const peer& user) {
    const std::lock_guard lock{m_mutex};
    m_users.emplace(token, user);
  }

  void revoke(const std::string& token) {
    const std::lock_guard lock{m_mutex};
    m_users.erase(token);
  }

  std::optional<peer> identify(const grpc::ServerContext& call) const {
    const auto token = call.client_metadata().find(common::token_key);
    if (token == call.client_metadata().end()) return std::nullopt;
    const std::lock_guard lock{m_mutex};
    const auto known = m_users.find({token->second.data(), token->second.size()});
    return known == m_users.end() ? std::nullopt : std::optional{known->second};
  }

 private:
  mutable std::mutex m_mutex;
  std::map<std::string, peer> m_users;
};

class admin_service final : public v1::Admin::Service {
 public:
  admin_service(event_loop& loop, administration& desk, const token_registry& tokens)
      : m_loop{loop}, m_desk{desk}, m_tokens{tokens} {}

  grpc::Status GetStatus(grpc::ServerContext* call, const v1::GetStatusRequest* request, v1::Status* reply) override {
    return forward(*call, *request, *reply, &administration::get_status);
  }

  grpc::Status ChangeLimits(grpc::ServerContext* call, const v1::ChangeLimitsRequest* request,
                            v1::ChangeLimitsReply* reply) override {
    return forward(*call, *request, *reply, &administration::change_limits);
  }

  grpc::Status EndSessions(grpc::ServerContext* call, const v1::EndSessionsRequest* request,
                           v1::EndSessionsReply* reply) override {
    return forward(*call, *request, *reply, &administration::end_sessions);
  }

  grpc::Status Reload(grpc::ServerContext* call, const v1::ReloadRequest* request, v1::ReloadReply* reply) override {
    return forward(*call, *request, *reply, &administration::reload);
  }

  grpc::Status Drain(grpc::ServerContext* call, const v1::DrainRequest* request, v1::DrainReply* reply) override {
    return forward(*call, *request, *reply, &administration::drain);
  }

  grpc::Status MakeGrant(grpc::ServerContext* call, const v1::MakeGrantRequest* request,
                         v1::MakeGrantReply* reply) override {
    return forward(*call, *request, *reply, &administration::make_grant);
  }

  grpc::Status EndGrant(grpc::ServerContext* call, const v1::EndGrantRequest* request,
                        v1::EndGrantReply* reply) override {
    return forward(*call, *request, *reply, &administration::end_grant);
  }

  grpc::Status Explain(grpc::ServerContext* call, const v1::ExplainRequest* request, v1::ExplainReply* reply) override {
    return forward(*call, *request, *reply, &administration::explain);
  }

  grpc::Status StartRecording(grpc::ServerContext* call, const v1::StartRecordingRequest* request,
                              v1::StartRecordingReply* reply) override {
    return forward(*call, *request, *reply, &administration::start_recording);
  }

  grpc::Status ReadRecording(grpc::ServerContext* call, const v1::ReadRecordingRequest* request,
                             v1::ReadRecordingReply* reply) override {
    return forward(*call, *request, *reply, &administration::read_recording);
  }

 private:
  template <typename Request, typename Reply, typename Method>
  grpc::Status forward(const grpc::ServerContext& call, const Request& request, Reply& reply, Method method) {
    if (!m_tokens.identify(call))
      return {grpc::StatusCode::UNAUTHENTICATED, "no live token: send Hello.Administer on session.sock"};
    return ask<Reply>(m_loop, reply, [&](const delivery<Reply>& deliver) {
      // Tokens are revoked on this thread, so no recording can begin after its connection has closed.
      if (const auto user = m_tokens.identify(call)) (m_desk.*method)(*user, request, deliver);
    });
  }

  event_loop& m_loop;
  administration& m_desk;
  const token_registry& m_tokens;
};

/// One gRPC server, with its own allowance of threads.
class endpoint {
 public:
  endpoint(event_loop& loop, administration& desk, const v1::DeviceList& devices, const token_registry& tokens)
      : m_control{loop, desk, devices}, m_admin{loop, desk, tokens} {
    m_server = grpc::ServerBuilder{}
                   .RegisterService(&m_control)
                   .RegisterService(&m_admin)
                   .SetResourceQuota(grpc::ResourceQuota{}.SetMaxThreads(max_threads))
                   .SetMaxReceiveMessageSize(max_request_size)
                   .BuildAndStart();
  }
  endpoint(const endpoint&) = delete;
  endpoint& operator=(const endpoint&) = delete;
  ~endpoint() {
    if (m_server) m_server->Shutdown(std::chrono::system_clock::now());
  }

  [[nodiscard]] bool is_running() const { return m_server != nullptr; }
  void serve(common::descriptor connection) { grpc::AddInsecureChannelFromFd(m_server.get(), connection.release()); }

  void publish_health(const std::vector<bool>& devices) {
    grpc::HealthCheckServiceInterface& health = *m_server->GetHealthCheckService();
    for (std::size_t index = 0; index < devices.size(); ++index) {
      health.SetServingStatus(fmt::format("device/{}", index), devices[index]);
    }
    health.SetServingStatus("", !devices.empty() && std::find(devices.begin(), devices.end(), false) == devices.end());
  }

 private:
  control_service m_control;
  admin_service m_admin;
  std::unique_ptr<grpc::Server> m_server;
};

class portless_server final : public rpc_server {
 public:
  portless_server(event_loop& loop, administration& desk, const v1::DeviceList& devices)
      : m_anonymous{loop, desk, devices, m_tokens}, m_admitted{loop, desk, devices, m_tokens} {}

  [[nodiscard]] bool is_running() const { return m_anonymous.is_running() && m_admitted.is_running(); }

  void serve_anonymous(common::descriptor connection) override { m_anonymous.serve(std::move(connection)); }
  void serve_admitted(common::descriptor connection) override { m_admitted.serve(std::move(connection)); }
  void admit(const std::string& token, const peer& user) override { m_tokens.admit(token, user); }
  void revoke(const std::string& token) override { m_tokens.revoke(token); }

  void publish_health(const std::vector<bool>& devices) override {
    // Each call wakes every watcher, whether or not anything has changed.
    if (std::exchange(m_health, devices) == devices) return;
    m_anonymous.publish_health(devices);
    m_admitted.publish_health(devices);
  }

 private:
  token_registry m_tokens;
  endpoint m_anonymous;
  endpoint m_admitted;
  std::optional<std::vector<bool>> m_health;
};

}  // namespace

common::result<std::unique_ptr<rpc_server>> rpc_server::start(event_loop& loop, administration& desk,
                                                              const v1::DeviceList& devices) {
  grpc::EnableDefaultHealthCheckService(true);
  // Links the definitions in, for reflection.
  grpc::health::v1::HealthCheckRequest::descriptor();
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  auto server = std::make_unique<portless_server>(loop, desk, devices);
  if (!server->is_running()) return common::fail(common::error_code::runtime, "cannot start the gRPC server");
  return server;
}

}  // namespace clmux::supervisor
