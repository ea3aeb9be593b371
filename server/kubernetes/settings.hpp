#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "common/protocol/constants.hpp"

namespace clmux::kubernetes {

inline constexpr const char* resource_name = "clmux.dev/share";

/// What the command line says.
struct settings {
  std::string daemon_directory = common::system_directory;
  std::filesystem::path kubelet_directory = "/var/lib/kubelet";
  /// What pods mount is here. The node must know it, and the daemon's directory, by the same paths.
  std::filesystem::path directory = "/var/lib/clmux-device-plugin";
  /// Which to offer, as `$CLMUX_DEVICE` would say.
  std::string devices;
  unsigned shares = 8;
  /// What a GPU's context is taken to need.
  std::uint64_t context_mib = 600;
  std::vector<std::string> sharing_namespaces;
  /// "NAMESPACE/NAME", if the plugin runs in a pod.
  std::string own_pod;
  /// How long a pod must be missing from the kubelet's list before its grant ends.
  double grace_seconds = 10;

  [[nodiscard]] std::filesystem::path kubelet_socket() const {
    return kubelet_directory / "device-plugins/kubelet.sock";
  }
  [[nodiscard]] std::filesystem::path plugin_socket() const { return kubelet_directory / "device-plugins/clmux.sock"; }
  [[nodiscard]] std::filesystem::path pods_socket() const { return kubelet_directory / "pod-resources/kubelet.sock"; }
};

}  // namespace clmux::kubernetes
