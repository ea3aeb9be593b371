#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "clmux/internal/supervision.pb.h"
#include "server/device/lane.hpp"
#include "server/device/opencl.hpp"

namespace clmux::server {

/// `completion` is not AUTO. `device` and `on_end` must outlive the lanes.
common::result<std::vector<std::unique_ptr<lane>>> make_lanes(const open_device& device, std::size_t count,
                                                              internal::CompletionPolicy completion,
                                                              const std::function<void()>& on_end);

}  // namespace clmux::server
