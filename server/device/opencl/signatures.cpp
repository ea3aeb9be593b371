#include "server/device/opencl/signatures.hpp"

#include <map>

#include "server/device/opencl/arguments.hpp"

namespace clmux::server {
namespace {

/// 0 unless it is one of OpenCL C's scalars or vectors.
std::uint32_t builtin_size(std::string_view type) {
  static const std::map<std::string_view, std::uint32_t> scalars{{"char", 1}, {"uchar", 1}, {"short", 2}, {"ushort", 2},
                                                                 {"half", 2}, {"int", 4},   {"uint", 4},  {"float", 4},
                                                                 {"long", 8}, {"ulong", 8}, {"double", 8}};
  static const std::map<std::string_view, std::uint32_t> widths{{"", 1},  {"2", 2}, {"3", 4},
                                                                {"4", 4}, {"8", 8}, {"16", 16}};
  const std::size_t digits = std::min(type.find_first_of("0123456789"), type.size());
  const auto scalar = scalars.find(type.substr(0, digits));
  const auto width = widths.find(type.substr(digits));
  return scalar != scalars.end() && width != widths.end() ? scalar->second * width->second : 0;
}

/// 0 unless the driver accepts exactly one size.
std::uint32_t size_by_trial(const cl::Kernel& kernel, cl_uint index) {
  static const std::array<char, 32 << 10> zeros{};
  const auto accepts = [&](std::size_t size) {
    return clSetKernelArg(kernel(), index, size, zeros.data()) == CL_SUCCESS;
  };
  for (std::uint32_t size = 1; size < zeros.size(); ++size) {
    if (accepts(size)) return accepts(size + 1) ? 0 : size;
  }
  return 0;
}

/// For a private parameter whose type's name says nothing, as a typedef's does not.
bool takes_sampler(const open_device& device, const cl::Kernel& kernel, cl_uint index) {
  // PoCL mistakes it for a pointer, which no other private parameter is.
  if (is_pocl(device.info) && set_raw_pointer(device, kernel(), index, nullptr)) return true;
  cl_sampler none = nullptr;
  return clSetKernelArg(kernel(), index, sizeof(cl_sampler), &none) == CL_INVALID_SAMPLER;
}

v1::Parameter read_parameter(const open_device& device, const cl::Kernel& kernel, cl_uint index) {
  v1::Parameter parameter;
  cl_kernel_arg_address_qualifier space = 0;
  if (kernel.getArgInfo(index, CL_KERNEL_ARG_ADDRESS_QUALIFIER, &space) != CL_SUCCESS) return parameter;
  cl_kernel_arg_access_qualifier access = CL_KERNEL_ARG_ACCESS_NONE;
  kernel.getArgInfo(index, CL_KERNEL_ARG_ACCESS_QUALIFIER, &access);
  kernel.getArgInfo(index, CL_KERNEL_ARG_NAME, parameter.mutable_name());
  kernel.getArgInfo(index, CL_KERNEL_ARG_TYPE_NAME, parameter.mutable_type());

  cl_kernel_arg_type_qualifier qualifiers = CL_KERNEL_ARG_TYPE_CONST;
  kernel.getArgInfo(index, CL_KERNEL_ARG_TYPE_QUALIFIER, &qualifiers);
  parameter.set_address_qualifier(space);
  parameter.set_access_qualifier(access);
  parameter.set_type_qualifier(qualifiers);

  const std::string& type = parameter.type();
  const bool is_own_value =
      space == CL_KERNEL_ARG_ADDRESS_PRIVATE && access == CL_KERNEL_ARG_ACCESS_NONE && builtin_size(type) == 0;
  if ((qualifiers & CL_KERNEL_ARG_TYPE_PIPE) != 0 || type == "queue_t") {
    parameter.set_kind(v1::Parameter::KIND_OPAQUE);
  } else if (type == "sampler_t" || (is_own_value && takes_sampler(device, kernel, index))) {
    parameter.set_kind(v1::Parameter::KIND_SAMPLER);
  } else if (access != CL_KERNEL_ARG_ACCESS_NONE && !type.empty() && !type.ends_with('*')) {
    parameter.set_kind(v1::Parameter::KIND_IMAGE);
  } else if (space == CL_KERNEL_ARG_ADDRESS_PRIVATE) {
    parameter.set_kind(v1::Parameter::KIND_VALUE);
    parameter.set_size(builtin_size(type) != 0 ? builtin_size(type) : size_by_trial(kernel, index));
  } else {
    parameter.set_kind(space == CL_KERNEL_ARG_ADDRESS_LOCAL ? v1::Parameter::KIND_LOCAL : v1::Parameter::KIND_BUFFER);
    parameter.set_writable(space == CL_KERNEL_ARG_ADDRESS_GLOBAL && (qualifiers & CL_KERNEL_ARG_TYPE_CONST) == 0);
  }
  return parameter;
}

}  // namespace

v1::KernelSignature read_signature(const open_device& device, const cl::Kernel& kernel) {
  v1::KernelSignature signature;
  signature.set_name(kernel.getInfo<CL_KERNEL_FUNCTION_NAME>());
  kernel.getInfo(CL_KERNEL_ATTRIBUTES, signature.mutable_attributes());
  for (cl_uint index = 0, count = kernel.getInfo<CL_KERNEL_NUM_ARGS>(); index < count; ++index) {
    *signature.add_parameters() = read_parameter(device, kernel, index);
  }
  const cl::Device& target = device.device;
  // NVIDIA's driver reports 256 for kernels that run well with more, and refuses at launch those that do not.
  const bool understates = has_extension(device.info, "cl_nv_compiler_options");
  signature.set_reported_work_group_size(kernel.getWorkGroupInfo<CL_KERNEL_WORK_GROUP_SIZE>(target));
  signature.set_max_work_group_size(understates ? target.getInfo<CL_DEVICE_MAX_WORK_GROUP_SIZE>()
                                                : signature.reported_work_group_size());
  signature.set_local_memory_size(kernel.getWorkGroupInfo<CL_KERNEL_LOCAL_MEM_SIZE>(target));
  signature.set_preferred_work_group_multiple(
      kernel.getWorkGroupInfo<CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE>(target));
  signature.set_private_memory_size(kernel.getWorkGroupInfo<CL_KERNEL_PRIVATE_MEM_SIZE>(target));
  std::array<std::size_t, 3> required{};
  kernel.getWorkGroupInfo(target, CL_KERNEL_COMPILE_WORK_GROUP_SIZE, &required);
  if (required[0] != 0) signature.mutable_required_work_group_size()->Add(required.begin(), required.end());
  return signature;
}

}  // namespace clmux::server
