#include "server/kubernetes/kubelet_link.hpp"

#include <grpcpp/create_channel.h>

#include "clmux/kubelet/device_plugin.grpc.pb.h"
#include "clmux/kubelet/pod_resources.grpc.pb.h"
#include "common/base/text.hpp"

namespace clmux::kubernetes {
namespace {

using common::result;

template <typename Stub, typename Request, typename Reply>
result<Reply> ask_kubelet(const std::string& socket,
                          grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Reply*),
                          const Request& request) {
  grpc::ChannelArguments arguments;
  // Otherwise a channel inherits an earlier one's back-off.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  Stub stub{grpc::CreateCustomChannel("unix:" + socket, grpc::InsecureChannelCredentials(), arguments)};
  grpc::ClientContext call;
  call.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds{10});
  Reply reply;
  const grpc::Status outcome = (stub.*method)(&call, request, &reply);
  if (outcome.ok()) return reply;
  return common::fail(common::error_code::runtime,
                      "a call to the kubelet at {} failed ({}): see that it runs, or correct --kubelet-dir",
                      common::printable(socket), common::printable(outcome.error_message()));
}

}  // namespace

result<std::vector<pod>> list_pods(const settings& chosen) {
  const auto listed = ask_kubelet(chosen.pods_socket(), &::v1::PodResourcesLister::Stub::List, {});
  if (!listed) return common::pass_on(listed);
  std::vector<pod> pods;
  for (const ::v1::PodResources& each : listed->pods()) {
    pod& found =
        pods.emplace_back(pod{each.namespace_name(), each.name(), static_cast<std::size_t>(each.containers_size())});
    for (const ::v1::ContainerResources& container : each.containers()) {
      for (const ::v1::ContainerDevices& held : container.devices()) {
        if (held.resource_name() != resource_name) continue;
        found.containers.insert(container.name());
        found.shares.insert(held.device_ids().begin(), held.device_ids().end());
      }
    }
  }
  return pods;
}

v1beta1::DevicePluginOptions plugin_options() {
  v1beta1::DevicePluginOptions options;
  options.set_pre_start_required(true);
  options.set_get_preferred_allocation_available(true);
  return options;
}

result<> register_plugin(const settings& chosen) {
  v1beta1::RegisterRequest request;
  request.set_version("v1beta1");
  request.set_endpoint(chosen.plugin_socket().filename());
  request.set_resource_name(resource_name);
  *request.mutable_options() = plugin_options();
  return ask_kubelet(chosen.kubelet_socket(), &v1beta1::Registration::Stub::Register, request).map([](auto&&) {});
}

}  // namespace clmux::kubernetes
