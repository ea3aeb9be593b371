#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <unordered_map>

#include "tests/support/board/layer.hpp"

namespace clmux::test::board {
namespace {

constexpr const char* version = "OpenCL 1.0 simulated";
constexpr const char* profile = "EMBEDDED_PROFILE";
constexpr const char* vendor = "clmux";
constexpr cl_device_info first_vendor_query = 0x2000;

/// The program's own references: PoCL's counts include those that it takes for itself.
struct open_objects {
  std::unordered_map<cl_context, unsigned> contexts;
  std::unordered_map<cl_command_queue, unsigned> queues;
  int lock = -1;  // held while there is a context
};

std::string extensions() {
  std::string listed = "cl_khr_icd cl_khr_byte_addressable_store cles_khr_int64 cl_intel_create_buffer_with_properties";
  if (setting(locations_variable) != 0) listed += " cl_intel_mem_alloc_buffer_location cl_intel_mem_channel_property";
  return listed;
}

cl_command_queue_properties queue_properties() {
  return CL_QUEUE_PROFILING_ENABLE | (setting(out_of_order_variable) != 0 ? CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE : 0);
}

bool selects_board(cl_device_type type) { return (type & (CL_DEVICE_TYPE_ACCELERATOR | CL_DEVICE_TYPE_DEFAULT)) != 0; }

cl_int get_platform_info(cl_platform_id platform, cl_platform_info name, size_t capacity, void* value, size_t* size) {
  const query answer{capacity, value, size};
  switch (name) {
    case CL_PLATFORM_NAME: return answer.text("Simulated FPGA platform");
    case CL_PLATFORM_VENDOR: return answer.text(vendor);
    case CL_PLATFORM_VERSION: return answer.text(version);
    case CL_PLATFORM_PROFILE: return answer.text(profile);
    case CL_PLATFORM_EXTENSIONS: return answer.text(extensions());
    case CL_PLATFORM_ICD_SUFFIX_KHR: return driver().clGetPlatformInfo(platform, name, capacity, value, size);
    default: return CL_INVALID_VALUE;
  }
}

cl_int get_device_ids(cl_platform_id platform, cl_device_type type, cl_uint room, cl_device_id* found, cl_uint* count) {
  if (selects_board(type)) return driver().clGetDeviceIDs(platform, CL_DEVICE_TYPE_CPU, room, found, count);
  if (count != nullptr) *count = 0;
  return CL_DEVICE_NOT_FOUND;
}

cl_int get_device_info(cl_device_id device, cl_device_info name, size_t capacity, void* value, size_t* size) {
  const query answer{capacity, value, size};
  cl_ulong total = 0;
  cl_ulong largest = 0;
  for (const memory& each : memories()) {
    total += each.size;
    largest = std::max(largest, each.size);
  }
  switch (name) {
    case CL_DEVICE_TYPE: return answer.number<cl_device_type>(CL_DEVICE_TYPE_ACCELERATOR);
    case CL_DEVICE_NAME: return answer.text("Simulated FPGA board");
    case CL_DEVICE_VENDOR: return answer.text(vendor);
    case CL_DEVICE_VERSION: return answer.text(version);
    case CL_DEVICE_OPENCL_C_VERSION: return answer.text("OpenCL C 1.0");
    case CL_DEVICE_PROFILE: return answer.text(profile);
    case CL_DEVICE_EXTENSIONS: return answer.text(extensions());
    case CL_DEVICE_HOST_UNIFIED_MEMORY:
    case CL_DEVICE_LINKER_AVAILABLE:
    case CL_DEVICE_IMAGE_SUPPORT: return answer.number<cl_bool>(CL_FALSE);
    case CL_DEVICE_SVM_CAPABILITIES: return answer.number<cl_device_svm_capabilities>(0);
    case CL_DEVICE_MEM_BASE_ADDR_ALIGN: return answer.number<cl_uint>(base_alignment * 8);
    case CL_DEVICE_QUEUE_PROPERTIES: return answer.number(queue_properties());
    case CL_DEVICE_COMPILER_AVAILABLE: return answer.number<cl_bool>(setting(compiler_variable) != 0);
    case CL_DEVICE_GLOBAL_MEM_SIZE: return answer.number(total);
    case CL_DEVICE_MAX_MEM_ALLOC_SIZE: return answer.number(largest);
    default: break;
  }
  const bool from_opencl_2_1_on = name >= CL_DEVICE_IL_VERSION && name < first_vendor_query;
  return from_opencl_2_1_on ? CL_INVALID_VALUE : driver().clGetDeviceInfo(device, name, capacity, value, size);
}

void* get_extension_function(const char* name) {
  return name == std::string_view{"clCreateBufferWithPropertiesINTEL"} ? buffer_with_properties_entry() : nullptr;
}

void unlock_if_unused(open_objects& open) {
  if (!open.contexts.empty()) return;
  ::close(open.lock);
  open.lock = -1;
  forget_loaded_image();
}

template <typename Create>
cl_context open_board(cl_int* error, Create create) {
  const auto lock = lock_board();
  auto& open = lasting<open_objects>();
  if (open.contexts.empty()) open.lock = open_board_file(lock_file);
  cl_context context = ::flock(open.lock, LOCK_EX | LOCK_NB) == 0 ? create() : fail(error, CL_DEVICE_NOT_AVAILABLE);
  if (context != nullptr) open.contexts[context] = 1;
  record(context != nullptr ? "context_created" : "context_refused");
  unlock_if_unused(open);
  return context;
}

using context_callback = void (*)(const char*, const void*, size_t, void*);

cl_context create_context(const cl_context_properties* properties, cl_uint count, const cl_device_id* devices,
                          context_callback notify, void* data, cl_int* error) {
  return open_board(error, [&] { return driver().clCreateContext(properties, count, devices, notify, data, error); });
}

cl_context create_context_from_type(const cl_context_properties* properties, cl_device_type type,
                                    context_callback notify, void* data, cl_int* error) {
  if (!selects_board(type)) return fail(error, CL_DEVICE_NOT_FOUND);
  return open_board(
      error, [&] { return driver().clCreateContextFromType(properties, CL_DEVICE_TYPE_CPU, notify, data, error); });
}

cl_int retain_context(cl_context context) {
  const auto lock = lock_board();
  auto& contexts = lasting<open_objects>().contexts;
  if (!contexts.contains(context)) return CL_INVALID_CONTEXT;
  ++contexts[context];
  return driver().clRetainContext(context);
}

cl_int release_context(cl_context context) {
  {
    const auto lock = lock_board();
    auto& open = lasting<open_objects>();
    if (!open.contexts.contains(context)) return CL_INVALID_CONTEXT;
    if (--open.contexts[context] == 0) {
      open.contexts.erase(context);
      record("context_released");
      unlock_if_unused(open);
    }
  }
  return driver().clReleaseContext(context);
}

cl_command_queue create_queue(cl_context context, cl_device_id device, cl_command_queue_properties properties,
                              cl_int* error) {
  if ((properties & ~queue_properties()) != 0) return fail(error, CL_INVALID_QUEUE_PROPERTIES);
  cl_command_queue queue = driver().clCreateCommandQueue(context, device, properties, error);
  if (queue == nullptr) return nullptr;
  const auto lock = lock_board();
  lasting<open_objects>().queues[queue] = 1;
  record("queue_created", properties);
  return queue;
}

cl_int retain_queue(cl_command_queue queue) {
  const auto lock = lock_board();
  auto& queues = lasting<open_objects>().queues;
  if (!queues.contains(queue)) return CL_INVALID_COMMAND_QUEUE;
  ++queues[queue];
  return driver().clRetainCommandQueue(queue);
}

cl_int release_queue(cl_command_queue queue) {
  {
    const auto lock = lock_board();
    auto& queues = lasting<open_objects>().queues;
    if (!queues.contains(queue)) return CL_INVALID_COMMAND_QUEUE;
    if (--queues[queue] == 0) {
      queues.erase(queue);
      record("queue_released");
    }
  }
  return driver().clReleaseCommandQueue(queue);
}

}  // namespace

void install_device(cl_icd_dispatch& table) {
  table.clGetPlatformInfo = get_platform_info;
  table.clGetDeviceIDs = get_device_ids;
  table.clGetDeviceInfo = get_device_info;
  table.clGetExtensionFunctionAddress = get_extension_function;
  table.clGetExtensionFunctionAddressForPlatform = [](cl_platform_id, const char* name) {
    return get_extension_function(name);
  };
  table.clCreateContext = create_context;
  table.clCreateContextFromType = create_context_from_type;
  table.clRetainContext = retain_context;
  table.clReleaseContext = release_context;
  table.clCreateCommandQueue = create_queue;
  table.clRetainCommandQueue = retain_queue;
  table.clReleaseCommandQueue = release_queue;
}

}  // namespace clmux::test::board
