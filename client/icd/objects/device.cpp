#include <optional>

#include "client/icd/entry.hpp"
#include "client/icd/objects/features.hpp"
#include "client/icd/objects/platform.hpp"
#include "common/base/clock.hpp"
#include "common/protocol/device_info.hpp"

namespace clmux::icd {
namespace {

constexpr bool is_within(cl_device_info name, cl_device_info first, cl_device_info last) {
  return name >= first && name <= last;
}

/// The real device's numbers.
std::optional<answer> real_number(const device& asked, cl_device_info name) {
  switch (name) {
    case CL_DEVICE_MAX_WORK_GROUP_SIZE:
    case CL_DEVICE_IMAGE2D_MAX_WIDTH:
    case CL_DEVICE_IMAGE2D_MAX_HEIGHT:
    case CL_DEVICE_IMAGE3D_MAX_WIDTH:
    case CL_DEVICE_IMAGE3D_MAX_HEIGHT:
    case CL_DEVICE_IMAGE3D_MAX_DEPTH:
    case CL_DEVICE_IMAGE_MAX_BUFFER_SIZE:
    case CL_DEVICE_IMAGE_MAX_ARRAY_SIZE:
    case CL_DEVICE_MAX_PARAMETER_SIZE:
    case CL_DEVICE_PROFILING_TIMER_RESOLUTION:
    case CL_DEVICE_PRINTF_BUFFER_SIZE:
    case CL_DEVICE_PREFERRED_WORK_GROUP_SIZE_MULTIPLE: return answer::of<std::size_t>(asked.number(name));
    case CL_DEVICE_MAX_MEM_ALLOC_SIZE:
    case CL_DEVICE_GLOBAL_MEM_CACHE_SIZE:
    case CL_DEVICE_GLOBAL_MEM_SIZE:
    case CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE:
    case CL_DEVICE_LOCAL_MEM_SIZE:
    case CL_DEVICE_SINGLE_FP_CONFIG:
    case CL_DEVICE_DOUBLE_FP_CONFIG:
    case CL_DEVICE_HALF_FP_CONFIG:
    case CL_DEVICE_ATOMIC_MEMORY_CAPABILITIES:
    case CL_DEVICE_ATOMIC_FENCE_CAPABILITIES: return answer::of<cl_ulong>(asked.number(name));
    case CL_DEVICE_LINKER_AVAILABLE:
    case CL_DEVICE_PREFERRED_INTEROP_USER_SYNC:
    case CL_DEVICE_MAX_READ_WRITE_IMAGE_ARGS:
    case CL_DEVICE_WORK_GROUP_COLLECTIVE_FUNCTIONS_SUPPORT:
    case CL_DEVICE_GENERIC_ADDRESS_SPACE_SUPPORT: break;
    default:
      if (!is_within(name, CL_DEVICE_VENDOR_ID, CL_DEVICE_COMPILER_AVAILABLE) &&
          !is_within(name, CL_DEVICE_PREFERRED_VECTOR_WIDTH_HALF, CL_DEVICE_NATIVE_VECTOR_WIDTH_HALF) &&
          !is_within(name, CL_DEVICE_PREFERRED_PLATFORM_ATOMIC_ALIGNMENT, CL_DEVICE_PREFERRED_LOCAL_ATOMIC_ALIGNMENT))
        return std::nullopt;
  }
  return answer::of<cl_uint>(static_cast<cl_uint>(asked.number(name)));
}

cl_device_unified_shared_memory_capabilities_intel usm_capabilities(const v1::Device& info, cl_device_info kind) {
  const cl_device_svm_capabilities svm = svm_capabilities(info);
  cl_bitfield found = CL_UNIFIED_SHARED_MEMORY_ACCESS_INTEL;
  // A discrete device reaches the other kinds over its bus.
  if (info.in_place() || kind == CL_DEVICE_DEVICE_MEM_CAPABILITIES_INTEL)
    found |= CL_UNIFIED_SHARED_MEMORY_ATOMIC_ACCESS_INTEL;
  if ((svm & CL_DEVICE_SVM_FINE_GRAIN_BUFFER) != 0) found |= CL_UNIFIED_SHARED_MEMORY_CONCURRENT_ACCESS_INTEL;
  if ((svm & CL_DEVICE_SVM_ATOMICS) != 0) found |= CL_UNIFIED_SHARED_MEMORY_CONCURRENT_ATOMIC_ACCESS_INTEL;
  return found;
}

/// The features that work through clmux on some devices.
std::optional<answer> optional_feature(const device& asked, cl_device_info name) {
  const v1::Device& info = asked.info;
  switch (name) {
    case CL_DEVICE_MAX_NUM_SUB_GROUPS:
    case CL_DEVICE_SUB_GROUP_INDEPENDENT_FORWARD_PROGRESS:
      return answer::of<cl_uint>(info.sub_groups() ? static_cast<cl_uint>(asked.number(name)) : 0);
    case CL_DEVICE_NON_UNIFORM_WORK_GROUP_SUPPORT:
      return answer::of<cl_bool>(info.uneven_work_groups() ? CL_TRUE : CL_FALSE);
    case CL_DEVICE_MAX_GLOBAL_VARIABLE_SIZE:
    case CL_DEVICE_GLOBAL_VARIABLE_PREFERRED_TOTAL_SIZE:
      return answer::of<std::size_t>(info.variables() ? asked.number(name) : 0);
    case CL_DEVICE_SVM_CAPABILITIES: return answer::of<cl_bitfield>(svm_capabilities(info));
    case CL_DEVICE_HOST_MEM_CAPABILITIES_INTEL:
    case CL_DEVICE_DEVICE_MEM_CAPABILITIES_INTEL:
    case CL_DEVICE_SINGLE_DEVICE_SHARED_MEM_CAPABILITIES_INTEL:
      require(info.shared_addresses(), CL_INVALID_VALUE);
      return answer::of<cl_bitfield>(usm_capabilities(info, name));
    case CL_DEVICE_CROSS_DEVICE_SHARED_MEM_CAPABILITIES_INTEL:
    case CL_DEVICE_SHARED_SYSTEM_MEM_CAPABILITIES_INTEL:
      require(info.shared_addresses(), CL_INVALID_VALUE);
      return answer::of<cl_bitfield>(0);
    default: return std::nullopt;
  }
}

/// What a device says that has no sub-devices, built-in kernels, pipes, queues of its own, or two-dimensional images in
/// buffers.
std::optional<answer> missing_feature(cl_device_info name) {
  switch (name) {
    case CL_DEVICE_PARTITION_MAX_SUB_DEVICES:
    case CL_DEVICE_IMAGE_PITCH_ALIGNMENT:
    case CL_DEVICE_IMAGE_BASE_ADDRESS_ALIGNMENT:
    case CL_DEVICE_QUEUE_ON_DEVICE_PREFERRED_SIZE:
    case CL_DEVICE_QUEUE_ON_DEVICE_MAX_SIZE:
    case CL_DEVICE_MAX_ON_DEVICE_QUEUES:
    case CL_DEVICE_MAX_ON_DEVICE_EVENTS:
    case CL_DEVICE_PIPE_SUPPORT:
    case CL_DEVICE_MAX_PIPE_ARGS:
    case CL_DEVICE_PIPE_MAX_ACTIVE_RESERVATIONS:
    case CL_DEVICE_PIPE_MAX_PACKET_SIZE: return answer::of<cl_uint>(0);
    case CL_DEVICE_PARTITION_AFFINITY_DOMAIN:
    case CL_DEVICE_QUEUE_ON_DEVICE_PROPERTIES:
    case CL_DEVICE_DEVICE_ENQUEUE_CAPABILITIES: return answer::of<cl_bitfield>(0);
    case CL_DEVICE_PARENT_DEVICE: return answer::of<cl_device_id>(nullptr);
    case CL_DEVICE_PARTITION_PROPERTIES:
    case CL_DEVICE_PARTITION_TYPE: return answer::of<cl_device_partition_property>(0);
    case CL_DEVICE_BUILT_IN_KERNELS: return answer::text("");
    case CL_DEVICE_BUILT_IN_KERNELS_WITH_VERSION: return answer::bytes({});
    default: return std::nullopt;
  }
}

answer extension_answer(const v1::Device& info, cl_device_info name) {
  const auto has_it = [&](const common::query_extension& each) { return is_within(name, each.first, each.last); };
  require(std::ranges::any_of(common::query_extensions, has_it) && info.answers().contains(name), CL_INVALID_VALUE);
  return answer::bytes(info.answers().at(name));
}

answer device_info(cl_device_id handle, cl_device_info name) {
  device& asked = device::from(handle);
  const v1::Device& info = asked.info;
  switch (name) {
    case CL_DEVICE_TYPE: return answer::of<cl_device_type>(asked.type());
    case CL_DEVICE_PLATFORM: return answer::of<cl_platform_id>(asked.owner.handle());
    case CL_DEVICE_REFERENCE_COUNT: return answer::of<cl_uint>(1);
    case CL_DEVICE_NAME: return answer::text(info.name());
    case CL_DEVICE_VENDOR: return answer::text(info.vendor());
    case CL_DRIVER_VERSION: return answer::text(info.driver_version());
    case CL_DEVICE_PROFILE: return answer::text(text_answer(info, name));
    case CL_DEVICE_VERSION: return answer::text(usable_version(info));
    case CL_DEVICE_NUMERIC_VERSION: return answer::of<cl_version>(number_in(usable_version(info)));
    case CL_DEVICE_OPENCL_C_VERSION: return answer::text(usable_language_version(info));
    case CL_DEVICE_OPENCL_C_ALL_VERSIONS: return answer::list(usable_language_versions(info));
    case CL_DEVICE_OPENCL_C_FEATURES: return answer::list(usable_language_features(info));
    case CL_DEVICE_IL_VERSION: return answer::text(info.accepts_spirv() ? text_answer(info, name) : "");
    case CL_DEVICE_ILS_WITH_VERSION: return answer::list(intermediate_languages(info));
    case CL_DEVICE_EXTENSIONS: return answer::text(names_in(asked.extensions));
    case CL_DEVICE_EXTENSIONS_WITH_VERSION: return answer::list(asked.extensions);
    // The form for a device that has passed none.
    case CL_DEVICE_LATEST_CONFORMANCE_VERSION_PASSED: return answer::text("v0000-01-01-00");
    case CL_DEVICE_MAX_WORK_ITEM_SIZES:
      return answer::list<std::size_t>({info.max_work_item_sizes().begin(), info.max_work_item_sizes().end()});
    case CL_DEVICE_EXECUTION_CAPABILITIES: return answer::of<cl_device_exec_capabilities>(CL_EXEC_KERNEL);
    case CL_DEVICE_QUEUE_ON_HOST_PROPERTIES:
      return answer::of<cl_command_queue_properties>(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE |
                                                     CL_QUEUE_PROFILING_ENABLE);
    default: break;
  }
  if (const std::optional<answer> known = real_number(asked, name)) return *known;
  if (const std::optional<answer> offered = optional_feature(asked, name)) return *offered;
  if (const std::optional<answer> none = missing_feature(name)) return *none;
  return extension_answer(info, name);
}

/// Events' times are the host's.
void read_both_timers(cl_device_id handle, cl_ulong* on_device, cl_ulong* on_host) {
  device::from(handle);
  require(on_device != nullptr && on_host != nullptr, CL_INVALID_VALUE);
  *on_device = *on_host = common::now_ns();
}

void read_host_timer(cl_device_id handle, cl_ulong* on_host) { read_both_timers(handle, on_host, on_host); }

void check_device(cl_device_id handle) { device::from(handle); }

}  // namespace

device::device(platform& home, const v1::Device& listed, detail::attachment& path)
    : owner{home}, info{listed}, way{path}, extensions{usable_extensions(listed)} {}

cl_device_type device::type() const {
  switch (info.type()) {
    case v1::DEVICE_TYPE_CPU: return CL_DEVICE_TYPE_CPU;
    case v1::DEVICE_TYPE_GPU: return CL_DEVICE_TYPE_GPU;
    case v1::DEVICE_TYPE_ACCELERATOR: return CL_DEVICE_TYPE_ACCELERATOR;
    default: return CL_DEVICE_TYPE_CUSTOM;
  }
}

bool device::is_of_type(cl_device_type wanted) const {
  constexpr cl_device_type known = 2 * CL_DEVICE_TYPE_CUSTOM - 1;
  require((wanted & known) != 0 && (wanted <= known || wanted >= CL_DEVICE_TYPE_ALL), CL_INVALID_DEVICE_TYPE);
  return (wanted & (type() | CL_DEVICE_TYPE_DEFAULT)) != 0;
}

std::uint64_t device::number(cl_device_info query) const { return usable_number(info, query); }

void add_device_entries(cl_icd_dispatch& table) {
  table.clGetDeviceInfo = entry<device_info>;
  table.clRetainDevice = table.clRetainDeviceEXT = entry<check_device>;
  table.clReleaseDevice = table.clReleaseDeviceEXT = entry<check_device>;
  table.clGetDeviceAndHostTimer = entry<read_both_timers>;
  table.clGetHostTimer = entry<read_host_timer>;
}

}  // namespace clmux::icd
