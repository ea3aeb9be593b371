#pragma once

#include "server/supervisor/config/configuration.hpp"

namespace clmux::supervisor {

/// How one device is to be run.
struct device_plan {
  isolation domains = isolation::user;
  /// Each is absent unless it is configured.
  std::optional<bool> multi_user;
  std::optional<bool> spare_worker;
  /// What is the same for all of its workers.
  internal::Start start;

  /// Only one process at a time can open it.
  [[nodiscard]] bool is_board() const { return start.device().type() == v1::DEVICE_TYPE_ACCELERATOR; }
  /// Whether a session can leave the others for a worker of its own.
  [[nodiscard]] bool can_set_apart() const { return !is_board() && domains != isolation::session; }

  bool operator==(const device_plan& other) const;
};

/// Applies the configuration to the listed devices, and logs a warning for each part of it that has no effect.
std::vector<device_plan> plan_devices(const configuration& config, const v1::DeviceList& listed);

}  // namespace clmux::supervisor
