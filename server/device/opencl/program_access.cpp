#include "server/device/opencl/program_access.hpp"

#include "common/base/text.hpp"
#include "common/protocol/constants.hpp"
#include "server/device/opencl/native.hpp"

namespace clmux::server {
namespace {

/// No header declares the two. They differ only in a `const`.
using variable_function = cl_int (*)(cl_command_queue, cl_program, const char* name, cl_bool blocking, std::size_t size,
                                     std::size_t offset, void* host, cl_uint, const cl_event*, cl_event*);

variable_function find_variable_function(const cl::Platform& platform, bool writes) {
  return extension_function<variable_function>(
      platform, writes ? "clEnqueueWriteGlobalVariableINTEL" : "clEnqueueReadGlobalVariableINTEL");
}

cl_int ask_driver(const open_device& device, const opencl_program& program, const v1::QueryRequest& request,
                  std::span<std::size_t> values) {
  if (request.name() == CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE) {
    return clGetProgramBuildInfo(program.program(), device.device(), request.name(), values.size_bytes(), values.data(),
                                 nullptr);
  }
  if (request.kernel() >= program.kernels.size()) return CL_INVALID_KERNEL;
  if (!device.info.sub_groups()) return CL_INVALID_OPERATION;
  cl_kernel kernel = program.kernels[request.kernel()]();
  const std::vector<std::size_t> input{request.input().begin(), request.input().end()};
  if (request.name() == CL_KERNEL_COMPILE_SUB_GROUP_SIZE_INTEL &&
      !has_extension(device.info, "cl_intel_required_subgroup_size"))
    return CL_INVALID_VALUE;
  switch (request.name()) {
    case CL_KERNEL_SPILL_MEM_SIZE_INTEL:
      return clGetKernelWorkGroupInfo(kernel, device.device(), request.name(), values.size_bytes(), values.data(),
                                      nullptr);
    case CL_KERNEL_MAX_SUB_GROUP_SIZE_FOR_NDRANGE:
    case CL_KERNEL_SUB_GROUP_COUNT_FOR_NDRANGE:
    case CL_KERNEL_LOCAL_SIZE_FOR_SUB_GROUP_COUNT:
      // PoCL divides by them.
      if (input.empty() || std::ranges::count(input, 0U) != 0) return CL_INVALID_VALUE;
      [[fallthrough]];
    case CL_KERNEL_MAX_NUM_SUB_GROUPS:
    case CL_KERNEL_COMPILE_NUM_SUB_GROUPS:
    case CL_KERNEL_COMPILE_SUB_GROUP_SIZE_INTEL:
      return clGetKernelSubGroupInfo(kernel, device.device(), request.name(), std::span{input}.size_bytes(),
                                     input.empty() ? nullptr : input.data(), values.size_bytes(), values.data(),
                                     nullptr);
    default: return CL_INVALID_VALUE;
  }
}

}  // namespace

common::result<> query_program(const open_device& device, const built_program& program, const v1::QueryRequest& request,
                               v1::QueryReply& reply) {
  if (!program.native || request.count() == 0 || request.count() > 3 || request.input_size() > 3)
    return common::fail(common::error_code::invalid, "a query is about an executable, and has up to three sizes");
  std::vector<std::size_t> values(request.count());
  if (const cl_int status = ask_driver(device, program_of(program), request, values); status != CL_SUCCESS)
    return fail_driver("answer a query", status);
  reply.mutable_values()->Add(values.begin(), values.end());
  return {};
}

bool names_variables(const cl::Platform& platform) {
  return find_variable_function(platform, true) != nullptr && find_variable_function(platform, false) != nullptr;
}

common::result<> access_named_variable(const open_device& device, const built_program& program,
                                       const v1::AccessVariableRequest& request, v1::AccessVariableReply& reply) {
  using common::error_code;
  const bool writes = request.size() == 0;
  const std::size_t size = writes ? request.contents().size() : request.size();
  if (!device.info.named_variables() || !program.native || size > common::max_variable_part || request.offset() > ~size)
    return common::fail(error_code::invalid, "the device or the program has no such variable");
  const std::string action =
      fmt::format("{} the variable '{}'", writes ? "write" : "read", common::printable(request.name()));
  // Not `device_lost`, which would have the client wait for the next worker.
  if (program.variables_lost)
    return common::fail(
        error_code::runtime,
        "cannot {}, as its value was lost when the device's worker was replaced: build the program again", action);
  // Sessions share such a program.
  if (writes && !program.has_variables)
    return common::fail(error_code::invalid, "cannot {}, as the program has no writable variables", action);

  std::string bytes = writes ? request.contents() : std::string(size, '\0');
  cl_int status = CL_SUCCESS;
  const cl::CommandQueue queue{device.context, device.device, 0, &status};
  if (status == CL_SUCCESS) {
    status = find_variable_function(device.platform, writes)(queue(), program_of(program).program(),
                                                             request.name().c_str(), CL_TRUE, size, request.offset(),
                                                             bytes.data(), 0, nullptr, nullptr);
  }
  if (status != CL_SUCCESS) return fail_driver(action, status);
  if (!writes) reply.set_contents(std::move(bytes));
  return {};
}

}  // namespace clmux::server
