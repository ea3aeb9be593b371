// The table that the loader calls through. No slot is null.

#include <array>
#include <bit>
#include <tuple>

#include "client/icd/entry.hpp"

namespace clmux::icd {
namespace {

/// Makes the slot return `Status`, in whichever way its signature reports one.
template <cl_int Status, typename Result, typename... Args>
void lack(Result (*&slot)(Args...)) {
  slot = [](Args... args) -> Result {
    const auto last = std::get<sizeof...(Args) - 1>(std::tuple{args...});
    if constexpr (std::is_same_v<decltype(last), cl_int* const>) {
      if (last != nullptr) *last = Status;
    }
    if constexpr (std::is_same_v<Result, cl_int>) {
      return Status;
    } else {
      return Result();
    }
  };
}

template <cl_int Status, typename... Slots>
void lack_all(Slots&... slots) {
  (lack<Status>(slots), ...);
}

/// The errors that the specification names for a device without each feature.
void add_missing_features(cl_icd_dispatch& table) {
  lack_all<CL_INVALID_OPERATION>(table.clSetCommandQueueProperty, table.clEnqueueNativeKernel, table.clCreatePipe,
                                 table.clSetDefaultDeviceCommandQueue, table.clSetProgramReleaseCallback,
                                 table.clGetGLContextInfoKHR, table.clCreateFromEGLImageKHR,
                                 table.clCreateEventFromEGLSyncKHR);
  lack_all<CL_INVALID_VALUE>(table.clCreateSubDevices, table.clCreateSubDevicesEXT,
                             table.clCreateProgramWithBuiltInKernels);
  lack_all<CL_INVALID_MEM_OBJECT>(table.clGetPipeInfo);
  lack_all<CL_INVALID_GL_OBJECT>(table.clGetGLObjectInfo, table.clGetGLTextureInfo);
  lack_all<CL_INVALID_CONTEXT>(table.clCreateFromGLBuffer, table.clCreateFromGLTexture, table.clCreateFromGLTexture2D,
                               table.clCreateFromGLTexture3D, table.clCreateFromGLRenderbuffer,
                               table.clEnqueueAcquireGLObjects, table.clEnqueueReleaseGLObjects,
                               table.clCreateEventFromGLsyncKHR);
}

/// Direct3D's slots have no signatures here, and a newer loader may know of slots past the last.
struct padded_table {
  cl_icd_dispatch known;
  std::array<cl_int (*)(), 64> later;
};

padded_table make_table() {
  std::array<cl_int (*)(), sizeof(padded_table) / sizeof(void*)> slots{};
  slots.fill([]() -> cl_int { return CL_INVALID_OPERATION; });
  auto table = std::bit_cast<padded_table>(slots);
  for (const auto add :
       {add_missing_features,       add_platform_entries, add_device_entries,        add_context_entries,
        add_queue_entries,          add_event_entries,    add_memory_entries,        add_buffer_entries,
        add_buffer_command_entries, add_image_entries,    add_image_command_entries, add_mapping_entries,
        add_sampler_entries,        add_program_entries,  add_build_entries,         add_kernel_entries,
        add_sub_group_entries,      add_launch_entries,   add_allocation_entries,    add_kernel_pointer_entries,
        add_pointer_command_entries})
    add(table.known);
  return table;
}

}  // namespace

const cl_icd_dispatch& dispatch_table() {
  static const padded_table table = make_table();
  return table.known;
}

}  // namespace clmux::icd

/// What libclmux-icd.so looks up.
extern "C" [[gnu::visibility("default")]] const cl_icd_dispatch* clmux_opencl_driver() {
  return &clmux::icd::dispatch_table();
}
