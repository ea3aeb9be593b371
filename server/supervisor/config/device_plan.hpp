#pragma once

#include "server/supervisor/config/configuration.hpp"

namespace clmux::supervisor {

/// How one device is to be run.
struct device_plan {
  isolation domains = isolation::user;
  /// Absent unless it is configured.
  std::optional<bool> multi_user;
  /// What is the same for all of its workers.
  internal::Start start;

  bool operator==(const device_plan& other) const;
};

/// Applies the configuration to the listed devices, and logs a warning for each part of it that has no effect.
std::vector<device_plan> plan_devices(const configuration& config, const v1::DeviceList& listed);

}  // namespace clmux::supervisor
