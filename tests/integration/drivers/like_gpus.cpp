// An OpenCL layer that turns PoCL's devices into GPUs of one name, with other vendors' habits. It says what it sees on
// the standard error, which is the daemon's log.
//   LIKE_GPUS_ORDER      a file of digits: the devices to offer, in that order
//   LIKE_GPUS_EXTENSION  the one extension by which they can be told apart
//   LIKE_GPUS_PLATFORM   the platform's name

#include <CL/cl_layer.h>
#include <pthread.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <string>
#include <string_view>

namespace {

cl_icd_dispatch driver;
cl_icd_dispatch layer;
std::array<cl_device_id, 10> real_devices;

const char* setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

cl_uint number_of(cl_device_id device) {
  return static_cast<cl_uint>(std::ranges::find(real_devices, device) - real_devices.begin());
}

struct reply {
  size_t capacity;
  void* value;
  size_t* size;

  [[nodiscard]] cl_int bytes(const void* data, size_t length) const {
    if (size != nullptr) *size = length;
    if (value != nullptr && capacity < length) return CL_INVALID_VALUE;
    if (value != nullptr) std::memcpy(value, data, length);
    return CL_SUCCESS;
  }
  [[nodiscard]] cl_int text(const char* words) const { return bytes(words, std::strlen(words) + 1); }
  template <typename Value>
  [[nodiscard]] cl_int of(const Value& answer) const {
    return bytes(&answer, sizeof answer);
  }
};

/// As ROCm does, which cannot start otherwise.
bool starts_thread_with_affinity() {
  cpu_set_t cores;
  ::sched_getaffinity(0, sizeof cores, &cores);
  pthread_attr_t attributes;
  ::pthread_attr_init(&attributes);
  ::pthread_attr_setaffinity_np(&attributes, sizeof cores, &cores);
  pthread_t thread{};
  const int failure = ::pthread_create(
      &thread, &attributes, [](void* nothing) { return nothing; }, nullptr);
  ::pthread_attr_destroy(&attributes);
  return failure == 0 && ::pthread_join(thread, nullptr) == 0;
}

cl_int list_devices(cl_platform_id platform, cl_device_type /*type*/, cl_uint capacity, cl_device_id* devices,
                    cl_uint* count) {
  if (!starts_thread_with_affinity()) return CL_DEVICE_NOT_FOUND;
  driver.clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, real_devices.size(), real_devices.data(), nullptr);
  std::string order;
  std::ifstream{setting("LIKE_GPUS_ORDER")} >> order;
  if (count != nullptr) *count = static_cast<cl_uint>(order.size());
  for (size_t at = 0; devices != nullptr && at < std::min<size_t>(capacity, order.size()); ++at)
    devices[at] = real_devices.at(static_cast<size_t>(order[at] - '0'));
  return CL_SUCCESS;
}

cl_int describe_platform(cl_platform_id platform, cl_platform_info query, size_t capacity, void* value, size_t* size) {
  if (query == CL_PLATFORM_NAME) return reply{capacity, value, size}.text(setting("LIKE_GPUS_PLATFORM"));
  return driver.clGetPlatformInfo(platform, query, capacity, value, size);
}

cl_int describe_device(cl_device_id device, cl_device_info query, size_t capacity, void* value, size_t* size) {
  const reply answer{capacity, value, size};
  // No real node has devices on these buses, so none gets a `node`.
  const cl_uint bus = 0xf0 + number_of(device);
  switch (query) {
    case CL_DEVICE_TYPE: return answer.of(cl_device_type{CL_DEVICE_TYPE_GPU});
    case CL_DEVICE_EXTENSIONS: return answer.text(setting("LIKE_GPUS_EXTENSION"));
    case CL_DEVICE_UUID_KHR:
      return answer.of(std::array<cl_uchar, CL_UUID_SIZE_KHR>{static_cast<cl_uchar>(bus), 1, 2, 3, 4});
    case CL_DEVICE_PCI_BUS_INFO_KHR: return answer.of(cl_device_pci_bus_info_khr{0, bus, 0x1d, 5});
    case CL_DEVICE_TOPOLOGY_AMD: {
      cl_device_topology_amd topology{};
      topology.pcie = {CL_DEVICE_TOPOLOGY_TYPE_PCIE_AMD, {}, static_cast<cl_char>(bus), 0x1d, 5};
      return answer.of(topology);
    }
    // NVIDIA's bus and slot.
    case 0x4008: return answer.of(bus);
    case 0x4009: return answer.of(cl_uint{0x1d << 3 | 5});
    default: return driver.clGetDeviceInfo(device, query, capacity, value, size);
  }
}

cl_context create_context(const cl_context_properties* properties, cl_uint count, const cl_device_id* devices,
                          void (*notify)(const char*, const void*, size_t, void*), void* data, cl_int* status) {
  std::fprintf(stderr, "opens GPU %u, with GPU_MAX_HW_QUEUES=%s and OCL_ICD_VENDORS=%s\n", number_of(*devices),
               setting("GPU_MAX_HW_QUEUES"), setting("OCL_ICD_VENDORS"));
  return driver.clCreateContext(properties, count, devices, notify, data, status);
}

cl_mem create_buffer(cl_context context, cl_mem_flags flags, size_t size, void* host, cl_int* status) {
  if ((flags & CL_MEM_USE_HOST_PTR) != 0) std::fputs("wraps the host's memory\n", stderr);
  return driver.clCreateBuffer(context, flags, size, host, status);
}

}  // namespace

[[gnu::visibility("default")]] cl_int clGetLayerInfo(cl_layer_info name, size_t capacity, void* value, size_t* size) {
  if (name != CL_LAYER_API_VERSION) return CL_INVALID_VALUE;
  return reply{capacity, value, size}.of(cl_layer_api_version{CL_LAYER_API_VERSION_100});
}

[[gnu::visibility("default")]] cl_int clInitLayer(cl_uint entries, const cl_icd_dispatch* target, cl_uint* own_entries,
                                                  const cl_icd_dispatch** own) {
  std::memcpy(&driver, target, std::min(entries * sizeof(void*), sizeof *target));
  layer = driver;
  layer.clGetDeviceIDs = list_devices;
  layer.clGetPlatformInfo = describe_platform;
  layer.clGetDeviceInfo = describe_device;
  layer.clCreateContext = create_context;
  layer.clCreateBuffer = create_buffer;
  *own_entries = sizeof *target / sizeof(void*);
  *own = &layer;
  return CL_SUCCESS;
}
