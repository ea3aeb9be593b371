#pragma once

#include <memory>
#include <vector>

#include "server/device/opencl/native.hpp"

namespace clmux::server {

/// What the driver has of one command. It must be kept until that has ended.
struct enqueued_command {
  /// Of its last call. Null if it was refused, or none was wanted.
  cl::Event last;
  /// Of its kernel, if other calls follow that.
  cl::Event kernel;
  std::vector<std::shared_ptr<view_set>> views;
  /// As `command_end::was_refused`.
  bool was_refused = false;
};

/// Makes the OpenCL calls for one command. One thread for each device, since kernels' arguments are shared.
cl_int enqueue_command(const open_device& device, cl_command_queue queue, const command& work, bool wants_event,
                       enqueued_command& made);

}  // namespace clmux::server
