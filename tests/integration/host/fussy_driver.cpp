// Preloaded into a daemon, it makes the driver refuse what a GPU's would and PoCL never does: work-groups of 2, as if
// they needed too many registers, and more than 64 sub-buffers at a time, as if it were out of host memory.

#include <dlfcn.h>

#include <atomic>

#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>

namespace {

template <typename Function>
Function* next(const char* name) {
  return reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name));
}

std::atomic<int> sub_buffers;

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

[[gnu::visibility("default")]] cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel,
                                                             cl_uint dimensions, const size_t* offset,
                                                             const size_t* global, const size_t* local, cl_uint waits,
                                                             const cl_event* awaited, cl_event* done) {
  if (local != nullptr && *local == 2) return CL_OUT_OF_RESOURCES;
  return next<decltype(clEnqueueNDRangeKernel)>(__func__)(queue, kernel, dimensions, offset, global, local, waits,
                                                          awaited, done);
}

[[gnu::visibility("default")]] cl_mem clCreateSubBuffer(cl_mem parent, cl_mem_flags flags, cl_buffer_create_type type,
                                                        const void* region, cl_int* status) {
  if (sub_buffers >= 64) {
    *status = CL_OUT_OF_HOST_MEMORY;
    return nullptr;
  }
  cl_mem made = next<decltype(clCreateSubBuffer)>(__func__)(parent, flags, type, region, status);
  ++sub_buffers;
  next<decltype(clSetMemObjectDestructorCallback)>("clSetMemObjectDestructorCallback")(
      made, [](cl_mem, void*) { --sub_buffers; }, nullptr);
  return made;
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
