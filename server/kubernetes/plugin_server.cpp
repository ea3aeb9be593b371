#include "server/kubernetes/plugin_server.hpp"

#include <optional>

#include <grpcpp/server_builder.h>
#include <spdlog/spdlog.h>

#include "common/base/text.hpp"
#include "server/kubernetes/pod_files.hpp"

namespace clmux::kubernetes {
namespace {

share_set as_set(const google::protobuf::RepeatedPtrField<std::string>& ids) { return {ids.begin(), ids.end()}; }

/// The kubelet puts the text in the pod's events.
grpc::Status refusal(const common::error& cause) {
  spdlog::warn("refused a container: {}", cause.message);
  return {grpc::StatusCode::FAILED_PRECONDITION, "clmux: " + cause.message};
}

v1beta1::ListAndWatchResponse as_message(const share_health& shares) {
  v1beta1::ListAndWatchResponse list;
  for (const auto& [id, is_healthy] : shares) {
    v1beta1::Device& share = *list.add_devices();
    share.set_id(id);
    share.set_health(is_healthy ? "Healthy" : "Unhealthy");
  }
  return list;
}

}  // namespace

common::result<std::unique_ptr<plugin_server>> plugin_server::start(const settings& chosen, pod_list& pods,
                                                                    pod_grants& grants, share_health shares) {
  auto made = std::make_unique<plugin_server>(chosen, pods, grants);
  made->m_shares = std::move(shares);
  const std::string socket = chosen.plugin_socket();
  made->m_server = grpc::ServerBuilder{}
                       .AddListeningPort("unix:" + socket, grpc::InsecureServerCredentials())
                       .RegisterService(made.get())
                       .BuildAndStart();
  if (made->m_server) return made;
  return common::fail(common::error_code::runtime, "cannot listen on {}: run as root, or correct --kubelet-dir",
                      common::printable(socket));
}

plugin_server::~plugin_server() {
  if (m_server) m_server->Shutdown(std::chrono::system_clock::now());
}

void plugin_server::offer(const share_health& shares) {
  const std::lock_guard lock{m_mutex};
  if (std::exchange(m_shares, shares) != shares) m_changed.notify_all();
}

bool plugin_server::is_watched() const {
  const std::lock_guard lock{m_mutex};
  return m_watchers != 0;
}

grpc::Status plugin_server::GetDevicePluginOptions(grpc::ServerContext*, const v1beta1::Empty*,
                                                   v1beta1::DevicePluginOptions* reply) {
  *reply = plugin_options();
  return grpc::Status::OK;
}

grpc::Status plugin_server::ListAndWatch(grpc::ServerContext* call, const v1beta1::Empty*,
                                         grpc::ServerWriter<v1beta1::ListAndWatchResponse>* stream) {
  // gRPC gives a handler that waits no signal of its call's end.
  constexpr std::chrono::milliseconds cancellation_interval{200};
  std::unique_lock lock{m_mutex};
  ++m_watchers;
  for (std::optional<share_health> sent; !call->IsCancelled();) {
    if (!m_changed.wait_for(lock, cancellation_interval, [&] { return sent != m_shares; })) continue;
    sent = m_shares;
    lock.unlock();
    stream->Write(as_message(*sent));
    lock.lock();
  }
  --m_watchers;
  return grpc::Status::OK;
}

grpc::Status plugin_server::GetPreferredAllocation(grpc::ServerContext*,
                                                   const v1beta1::PreferredAllocationRequest* request,
                                                   v1beta1::PreferredAllocationResponse* reply) {
  std::optional<share_set> held;
  if (const auto newcomer = m_pods.newcomer_with_several_containers()) held = newcomer->shares;
  for (const auto& container : request->containers()) {
    const share_set picked = prefer_shares(as_set(container.available()), as_set(container.must_include()),
                                           static_cast<std::size_t>(container.size()), held);
    reply->add_containers()->mutable_ids()->Assign(picked.begin(), picked.end());
  }
  return grpc::Status::OK;
}

grpc::Status plugin_server::Allocate(grpc::ServerContext*, const v1beta1::AllocateRequest* request,
                                     v1beta1::AllocateResponse* reply) {
  for (const v1beta1::DeviceIds& container : request->containers()) {
    const share_set shares = as_set(container.ids());
    // Only a new pod is allocated shares, and not a container that restarts.
    const auto usable = m_grants.check_newcomer(shares).and_then([&] { return unlink_shares(m_settings, shares); });
    if (!usable) return refusal(usable.error());
    *reply->add_containers() = container_setup(m_settings, *shares.begin());
  }
  return grpc::Status::OK;
}

grpc::Status plugin_server::PreStartContainer(grpc::ServerContext*, const v1beta1::DeviceIds* request,
                                              v1beta1::Empty*) {
  auto prepared = m_grants.prepare(as_set(request->ids()));
  if (!prepared && prepared.error().code == common::error_code::invalid)
    prepared.error().message += ". Delete this pod first, or the kubelet will keep trying to start it";
  return prepared ? grpc::Status::OK : refusal(prepared.error());
}

}  // namespace clmux::kubernetes
