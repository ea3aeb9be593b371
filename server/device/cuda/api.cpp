#include "server/device/cuda/api.hpp"

#include <dlfcn.h>

namespace clmux::server::cuda {

common::result<api> load_api() {
  constexpr auto code = common::error_code::feature_not_supported;
  void* library = ::dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return common::fail(code, "CUDA's driver cannot be loaded ({})", ::dlerror());
  const char* missing = nullptr;
  const auto bind = [&]<typename Function>(Function*& slot, const char* name) {
    slot = reinterpret_cast<Function*>(::dlsym(library, name));
    if (slot == nullptr) missing = name;
  };

  api calls{};
  bind(calls.init, "cuInit");
  bind(calls.error_name, "cuGetErrorName");
  bind(calls.device_count, "cuDeviceGetCount");
  bind(calls.device_get, "cuDeviceGet");
  bind(calls.device_uuid, "cuDeviceGetUuid_v2");
  bind(calls.device_attribute_get, "cuDeviceGetAttribute");
  bind(calls.context_retain, "cuDevicePrimaryCtxRetain");
  bind(calls.context_set, "cuCtxSetCurrent");
  bind(calls.priority_range, "cuCtxGetStreamPriorityRange");
  bind(calls.address_reserve, "cuMemAddressReserve");
  bind(calls.address_free, "cuMemAddressFree");
  bind(calls.memory_granularity, "cuMemGetAllocationGranularity");
  bind(calls.memory_create, "cuMemCreate");
  bind(calls.memory_map, "cuMemMap");
  bind(calls.memory_allow, "cuMemSetAccess");
  bind(calls.memory_unmap, "cuMemUnmap");
  bind(calls.memory_release, "cuMemRelease");
  bind(calls.memory_export, "cuMemExportToShareableHandle");
  bind(calls.memory_import, "cuMemImportFromShareableHandle");
  bind(calls.memory_set, "cuMemsetD8Async");
  bind(calls.host_allocate, "cuMemHostAlloc");
  bind(calls.host_address, "cuMemHostGetDevicePointer_v2");
  bind(calls.host_register, "cuMemHostRegister_v2");
  bind(calls.host_unregister, "cuMemHostUnregister");
  bind(calls.link_create, "cuLinkCreate_v2");
  bind(calls.link_add, "cuLinkAddData_v2");
  bind(calls.link_complete, "cuLinkComplete");
  bind(calls.link_destroy, "cuLinkDestroy");
  bind(calls.module_load, "cuModuleLoadData");
  bind(calls.module_unload, "cuModuleUnload");
  bind(calls.module_function, "cuModuleGetFunction");
  bind(calls.function_attribute_get, "cuFuncGetAttribute");
  bind(calls.function_attribute_set, "cuFuncSetAttribute");
  bind(calls.stream_create, "cuStreamCreateWithPriority");
  bind(calls.stream_set, "cuStreamSetAttribute");
  bind(calls.stream_query, "cuStreamQuery");
  bind(calls.stream_synchronize, "cuStreamSynchronize");
  bind(calls.stream_wait, "cuStreamWaitEvent");
  bind(calls.stream_write, "cuStreamWriteValue32_v2");
  bind(calls.event_create, "cuEventCreate");
  bind(calls.event_record, "cuEventRecord");
  bind(calls.event_elapsed, "cuEventElapsedTime");
  bind(calls.launch, "cuLaunchKernel");
  bind(calls.upload, "cuMemcpyHtoDAsync_v2");
  bind(calls.download, "cuMemcpyDtoHAsync_v2");
  bind(calls.copy, "cuMemcpyDtoDAsync_v2");
  bind(calls.copy_box, "cuMemcpy3DAsync_v2");
  bind(calls.graph_create, "cuGraphCreate");
  bind(calls.graph_add_kernel, "cuGraphAddKernelNode");
  bind(calls.graph_add_copy, "cuGraphAddMemcpyNode");
  bind(calls.graph_add_empty, "cuGraphAddEmptyNode");
  bind(calls.graph_instantiate, "cuGraphInstantiateWithFlags");
  bind(calls.graph_destroy, "cuGraphDestroy");
  bind(calls.executable_set_kernel, "cuGraphExecKernelNodeSetParams");
  bind(calls.executable_launch, "cuGraphLaunch");
  bind(calls.executable_destroy, "cuGraphExecDestroy");
  if (missing != nullptr)
    return common::fail(code, "CUDA's driver has no {}: it must be of version 520 or later", missing);
  return calls;
}

}  // namespace clmux::server::cuda
