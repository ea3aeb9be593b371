#pragma once

#include <set>

#include "clmux/kubelet/device_plugin.pb.h"
#include "common/base/result.hpp"
#include "server/kubernetes/settings.hpp"

// What pods mount from the plugin's directory. `lib` has the ICD. The kubelet asks what to mount before it says for
// which pod, so it is told of a link in `shares`, which leads to the pod's grant by the time that a container starts.
namespace clmux::kubernetes {

/// Copies the ICD to the node. Processes that have an earlier one loaded keep it.
common::result<> prepare_pod_files(const settings& chosen);

/// The mounts and the environment of a container whose first share this is.
v1beta1::AllocateResponse::Container container_setup(const settings& chosen, const std::string& share);

common::result<> link_share(const settings& chosen, const std::string& share, const std::string& grant_directory);
common::result<> unlink_shares(const settings& chosen, const std::set<std::string>& shares);
/// Whether any of them leads to that grant.
bool are_linked(const settings& chosen, const std::set<std::string>& shares, const std::string& grant_directory);

}  // namespace clmux::kubernetes
