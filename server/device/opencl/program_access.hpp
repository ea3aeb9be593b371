#pragma once

// What a client may ask of a built program, beside launches. Any thread.

#include "server/device/command.hpp"
#include "server/device/opencl/opencl.hpp"

namespace clmux::server {

common::result<> query_program(const open_device& device, const built_program& program, const v1::QueryRequest& request,
                               v1::QueryReply& reply);

/// Whether the driver has Intel's functions for reading and writing a variable by its name.
bool names_variables(const cl::Platform& platform);

common::result<> access_named_variable(const open_device& device, const built_program& program,
                                       const v1::AccessVariableRequest& request, v1::AccessVariableReply& reply);

}  // namespace clmux::server
