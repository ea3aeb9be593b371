#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "clmux/internal/supervision.pb.h"
#include "server/device/lane.hpp"
#include "server/device/opencl/opencl.hpp"

namespace clmux::server {

struct lane_settings {
  std::size_t count = 0;
  /// Not AUTO.
  internal::CompletionPolicy completion{};
  /// See `lane_policy::spin`.
  std::chrono::microseconds spin{};
};

/// `device` and `on_end` must outlive the lanes.
common::result<std::vector<std::unique_ptr<lane>>> make_lanes(const open_device& device, const lane_settings& chosen,
                                                              const std::function<void()>& on_end);

}  // namespace clmux::server
