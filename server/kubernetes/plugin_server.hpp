#pragma once

#include <condition_variable>

#include <grpcpp/server.h>

#include "clmux/kubelet/device_plugin.grpc.pb.h"
#include "server/kubernetes/pod_grants.hpp"

namespace clmux::kubernetes {

/// Answers the kubelet on the plugin's socket, until it is destroyed. Calls run on gRPC's threads.
class plugin_server final : public v1beta1::DevicePlugin::Service {
 public:
  static common::result<std::unique_ptr<plugin_server>> start(const settings& chosen, pod_list& pods,
                                                              pod_grants& grants, share_health shares);
  plugin_server(const settings& chosen, pod_list& pods, pod_grants& grants)
      : m_settings{chosen}, m_pods{pods}, m_grants{grants} {}
  ~plugin_server() override;

  /// Tells the kubelet, if anything has changed.
  void offer(const share_health& shares);
  /// Whether a kubelet is listening for that.
  [[nodiscard]] bool is_watched() const;

 private:
  grpc::Status GetDevicePluginOptions(grpc::ServerContext* call, const v1beta1::Empty* request,
                                      v1beta1::DevicePluginOptions* reply) override;
  grpc::Status ListAndWatch(grpc::ServerContext* call, const v1beta1::Empty* request,
                            grpc::ServerWriter<v1beta1::ListAndWatchResponse>* stream) override;
  grpc::Status GetPreferredAllocation(grpc::ServerContext* call, const v1beta1::PreferredAllocationRequest* request,
                                      v1beta1::PreferredAllocationResponse* reply) override;
  grpc::Status Allocate(grpc::ServerContext* call, const v1beta1::AllocateRequest* request,
                        v1beta1::AllocateResponse* reply) override;
  grpc::Status PreStartContainer(grpc::ServerContext* call, const v1beta1::DeviceIds* request,
                                 v1beta1::Empty* reply) override;

  const settings& m_settings;
  pod_list& m_pods;
  pod_grants& m_grants;
  mutable std::mutex m_mutex;
  std::condition_variable m_changed;
  // Under `m_mutex`.
  share_health m_shares;
  unsigned m_watchers = 0;

  std::unique_ptr<grpc::Server> m_server;
};

}  // namespace clmux::kubernetes
