#include "server/supervisor/rpc_server.hpp"

#include <future>
#include <map>

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_posix.h>

#include "clmux/v1/control.grpc.pb.h"
#include "common/protocol.hpp"
#include "server/supervisor/administration.hpp"

namespace clmux::supervisor {
namespace {

// Callers may be anonymous, so what they can make the daemon spend is bounded.
constexpr int max_threads = 512;
constexpr int max_request_size = 64 << 10;

/// Runs `question` on the loop's thread, and waits until it delivers the reply or drops the means to.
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

class admin_service final : public v1::Admin::Service {
 public:
  admin_service(event_loop& loop, administration& desk) : m_loop{loop}, m_desk{desk} {}

  void admit(const std::string& token, const peer& user) {
    const std::lock_guard lock{m_mutex};
    m_users.emplace(token, user);
  }

  void revoke(const std::string& token) {
    const std::lock_guard lock{m_mutex};
    m_users.erase(token);
  }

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

 private:
  template <typename Request, typename Reply, typename Method>
  grpc::Status forward(const grpc::ServerContext& call, const Request& request, Reply& reply, Method method) {
    const auto user = identify(call);
    if (!user) return {grpc::StatusCode::UNAUTHENTICATED, "no live token: send Hello.Administer on session.sock"};
    return ask<Reply>(m_loop, reply,
                      [&](const delivery<Reply>& deliver) { (m_desk.*method)(*user, request, deliver); });
  }

  std::optional<peer> identify(const grpc::ServerContext& call) {
    const auto token = call.client_metadata().find(common::token_key);
    if (token == call.client_metadata().end()) return std::nullopt;
    const std::lock_guard lock{m_mutex};
    const auto known = m_users.find({token->second.data(), token->second.size()});
    return known == m_users.end() ? std::nullopt : std::optional{known->second};
  }

  event_loop& m_loop;
  administration& m_desk;
  std::mutex m_mutex;
  /// By token, under `m_mutex`.
  std::map<std::string, peer> m_users;
};

class portless_server final : public rpc_server {
 public:
  portless_server(event_loop& loop, administration& desk, v1::DeviceList devices)
      : m_control{loop, desk, std::move(devices)}, m_admin{loop, desk} {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    m_server = grpc::ServerBuilder{}
                   .RegisterService(&m_control)
                   .RegisterService(&m_admin)
                   .SetResourceQuota(grpc::ResourceQuota{}.SetMaxThreads(max_threads))
                   .SetMaxReceiveMessageSize(max_request_size)
                   .BuildAndStart();
  }

  ~portless_server() override {
    if (m_server) m_server->Shutdown(std::chrono::system_clock::now());
  }

  [[nodiscard]] bool is_running() const { return m_server != nullptr; }

  void serve(common::descriptor connection) override {
    grpc::AddInsecureChannelFromFd(m_server.get(), connection.release());
  }
  void admit(const std::string& token, const peer& user) override { m_admin.admit(token, user); }
  void revoke(const std::string& token) override { m_admin.revoke(token); }

  void publish_health(const std::vector<bool>& devices) override {
    // Each call wakes every watcher, whether or not anything has changed.
    if (std::exchange(m_health, devices) == devices) return;
    grpc::HealthCheckServiceInterface& health = *m_server->GetHealthCheckService();
    for (std::size_t index = 0; index < devices.size(); ++index) {
      health.SetServingStatus(fmt::format("device/{}", index), devices[index]);
    }
    health.SetServingStatus("", !devices.empty() && std::find(devices.begin(), devices.end(), false) == devices.end());
  }

 private:
  control_service m_control;
  admin_service m_admin;
  std::optional<std::vector<bool>> m_health;
  std::unique_ptr<grpc::Server> m_server;
};

}  // namespace

common::result<std::unique_ptr<rpc_server>> rpc_server::start(event_loop& loop, administration& desk,
                                                              v1::DeviceList devices) {
  auto server = std::make_unique<portless_server>(loop, desk, std::move(devices));
  if (!server->is_running()) return common::fail(common::error_code::runtime, "cannot start the gRPC server");
  return server;
}

}  // namespace clmux::supervisor
