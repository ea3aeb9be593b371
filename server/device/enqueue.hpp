#pragma once

#include <memory>
#include <vector>

#include "server/device/command.hpp"
#include "server/device/native.hpp"

namespace clmux::server {

/// Makes the OpenCL calls for one command, and adds to `sub_buffers` what must be kept until it has ended. `event` may
/// be null. One thread for each device, since kernels' arguments are shared.
cl_int enqueue_command(const v1::Device& device, cl_command_queue queue, const command& work,
                       std::vector<std::shared_ptr<sub_buffer_set>>& sub_buffers, cl_event* event);

}  // namespace clmux::server
