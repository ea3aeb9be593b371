#pragma once

#include <set>

#include "clmux/kubelet/device_plugin.pb.h"
#include "common/base/result.hpp"
#include "server/kubernetes/settings.hpp"

// The plugin's calls to the kubelet. Each has a connection of its own, and so reaches one that has just restarted.
namespace clmux::kubernetes {

struct pod {
  std::string name_space;
  std::string name;
  std::size_t container_count = 0;
  /// Those that have shares.
  std::set<std::string> containers;
  /// Of all its containers.
  std::set<std::string> shares;

  [[nodiscard]] std::string full_name() const { return name_space + '/' + name; }
};

/// All of the node's pods, whether or not they have shares.
common::result<std::vector<pod>> list_pods(const settings& chosen);

v1beta1::DevicePluginOptions plugin_options();
common::result<> register_plugin(const settings& chosen);

}  // namespace clmux::kubernetes
