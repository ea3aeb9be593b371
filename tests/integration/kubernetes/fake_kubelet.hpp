#pragma once

#include <atomic>
#include <mutex>

#include <grpcpp/grpcpp.h>

#include "clmux/kubelet/device_plugin.grpc.pb.h"
#include "clmux/kubelet/pod_resources.grpc.pb.h"
#include "tests/support/process.hpp"

namespace clmux::test {

/// A kubelet's two sockets, and its side of the conversation with one plugin. The test plays the rest.
class fake_kubelet final : v1beta1::Registration::Service, ::v1::PodResourcesLister::Service {
 public:
  using ids = std::vector<std::string>;

  /// Like a real one, it first deletes the plugins' sockets.
  explicit fake_kubelet(const std::filesystem::path& root) : m_plugins{root / "device-plugins"} {
    std::filesystem::remove(m_plugins / "clmux.sock");
    grpc::ServerBuilder builder;
    for (const std::filesystem::path& directory : {m_plugins, root / "pod-resources"}) {
      create_directories(directory);
      builder.AddListeningPort("unix:" + (directory / "kubelet.sock").native(), grpc::InsecureServerCredentials());
    }
    m_server = builder.RegisterService(static_cast<v1beta1::Registration::Service*>(this))
                   .RegisterService(static_cast<::v1::PodResourcesLister::Service*>(this))
                   .BuildAndStart();
  }
  ~fake_kubelet() override {
    m_server->Shutdown(std::chrono::system_clock::now());
    if (m_watch) m_watch->TryCancel();
  }

  /// Waits for the next registration, and begins to watch that plugin.
  void await_plugin() {
    v1beta1::RegisterRequest request;
    const bool has_come = eventually([&] {
      const std::lock_guard lock{m_mutex};
      request = std::exchange(m_registration, {});
      return request.version() == "v1beta1" && request.options().pre_start_required();
    });
    if (!has_come) throw std::runtime_error{"no plugin has registered"};
    m_resource = request.resource_name();
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    m_plugin = v1beta1::DevicePlugin::NewStub(grpc::CreateCustomChannel(
        "unix:" + (m_plugins / request.endpoint()).native(), grpc::InsecureChannelCredentials(), arguments));
    m_lists.reset();
    m_watch = new_call();
    m_lists = m_plugin->ListAndWatch(m_watch.get(), {});
  }

  /// The healthy shares of the next list that has this many.
  ids await_healthy(std::size_t count) {
    for (v1beta1::ListAndWatchResponse list; m_lists->Read(&list);) {
      ids healthy;
      for (const v1beta1::Device& each : list.devices()) {
        if (each.health() == "Healthy") healthy.push_back(each.id());
      }
      if (healthy.size() == count && !list.devices().empty()) return healthy;
    }
    throw std::runtime_error{"the plugin never listed " + std::to_string(count) + " healthy shares"};
  }

  ids preferred(const ids& available, const ids& required, int count) {
    v1beta1::PreferredAllocationRequest request;
    auto& container = *request.add_containers();
    container.mutable_available()->Assign(available.begin(), available.end());
    container.mutable_must_include()->Assign(required.begin(), required.end());
    container.set_size(count);
    v1beta1::PreferredAllocationResponse reply;
    check(m_plugin->GetPreferredAllocation(new_call().get(), request, &reply));
    return {reply.containers(0).ids().begin(), reply.containers(0).ids().end()};
  }

  /// For each container of a pod that is being admitted. Throws the plugin's refusal.
  v1beta1::AllocateResponse::Container allocate(const ids& shares) {
    v1beta1::AllocateRequest request;
    request.add_containers()->mutable_ids()->Assign(shares.begin(), shares.end());
    v1beta1::AllocateResponse reply;
    check(m_plugin->Allocate(new_call().get(), request, &reply));
    return reply.containers(0);
  }

  /// Starts a container, for the first time or again. Throws the plugin's refusal.
  void start(const ids& shares) {
    v1beta1::DeviceIds request;
    request.mutable_ids()->Assign(shares.begin(), shares.end());
    v1beta1::Empty nothing;
    check(m_plugin->PreStartContainer(new_call().get(), request, &nothing));
  }

  void add_pod(const std::string& name_space, const std::string& name, const std::map<std::string, ids>& containers) {
    const std::lock_guard lock{m_mutex};
    ::v1::PodResources& pod = m_pods[name] = {};
    pod.set_namespace_name(name_space);
    pod.set_name(name);
    for (const auto& [container, shares] : containers) {
      ::v1::ContainerResources& added = *pod.add_containers();
      added.set_name(container);
      if (shares.empty()) continue;
      ::v1::ContainerDevices& held = *added.add_devices();
      held.set_resource_name(m_resource);
      held.mutable_device_ids()->Assign(shares.begin(), shares.end());
    }
  }

  void remove_pod(const std::string& name) {
    const std::lock_guard lock{m_mutex};
    m_pods.erase(name);
  }

  /// Returns once the plugin has acted on the pods as they now are.
  void await_sweep() const {
    const unsigned enough = m_listings + 3;
    if (!eventually([&] { return m_listings >= enough; })) throw std::runtime_error{"the plugin lists no pods"};
  }

  [[nodiscard]] const std::string& resource() const { return m_resource; }

 private:
  static std::unique_ptr<grpc::ClientContext> new_call() {
    auto call = std::make_unique<grpc::ClientContext>();
    call->set_deadline(std::chrono::system_clock::now() + patience);
    return call;
  }

  static void check(const grpc::Status& outcome) {
    if (!outcome.ok()) throw std::runtime_error{outcome.error_message()};
  }

  grpc::Status Register(grpc::ServerContext*, const v1beta1::RegisterRequest* request, v1beta1::Empty*) override {
    const std::lock_guard lock{m_mutex};
    m_registration = *request;
    return grpc::Status::OK;
  }

  grpc::Status List(grpc::ServerContext*, const ::v1::ListPodResourcesRequest*,
                    ::v1::ListPodResourcesResponse* reply) override {
    const std::lock_guard lock{m_mutex};
    for (const auto& [name, pod] : m_pods) *reply->add_pods() = pod;
    ++m_listings;
    return grpc::Status::OK;
  }

  std::filesystem::path m_plugins;
  std::string m_resource;
  std::unique_ptr<v1beta1::DevicePlugin::Stub> m_plugin;
  std::unique_ptr<grpc::ClientContext> m_watch;
  std::unique_ptr<grpc::ClientReader<v1beta1::ListAndWatchResponse>> m_lists;
  std::atomic<unsigned> m_listings = 0;

  std::mutex m_mutex;
  // Under `m_mutex`.
  v1beta1::RegisterRequest m_registration;
  std::map<std::string, ::v1::PodResources> m_pods;

  std::unique_ptr<grpc::Server> m_server;
};

}  // namespace clmux::test
