#pragma once

// The part of CUDA's driver API that clmux calls. It is declared here, so that building needs nothing of CUDA's.

#include <array>
#include <cstddef>
#include <cstdint>

#include "common/base/result.hpp"

namespace clmux::server::cuda {

/// CUresult. There are more.
enum class status : int {
  success = 0,
  invalid_value = 1,
  out_of_memory = 2,
  not_ready = 600,
  launch_out_of_resources = 701
};

using address = unsigned long long;
enum class allocation_handle : unsigned long long {};
using context_handle = struct context_tag*;
using event_handle = struct event_tag*;
using executable_handle = struct executable_tag*;
using function_handle = struct function_tag*;
using graph_handle = struct graph_tag*;
using link_handle = struct link_tag*;
using module_handle = struct module_tag*;
using node_handle = struct node_tag*;
using stream_handle = struct stream_tag*;

enum class device_attribute : int { max_grid_x = 5, max_grid_y = 6, max_grid_z = 7, max_shared_memory = 97 };
enum class function_attribute : int { max_threads = 0, static_shared_memory = 1, max_dynamic_shared_memory = 8 };
enum class jit_option : int { max_registers = 0, error_log = 5, error_log_size = 6, optimization_level = 7 };

/// CUstreamAttrValue, for a priority.
struct alignas(8) stream_priority {
  static constexpr int attribute = 8;
  int value = 0;
  std::array<int, 15> unused{};
};

inline constexpr int ptx_input = 1;
inline constexpr int descriptor_handle = 1;
inline constexpr unsigned non_blocking_stream = 1;
inline constexpr unsigned untimed_event = 2;
inline constexpr unsigned mapped_host_memory = 2;

/// CUmemLocation, for a device.
struct location {
  int type = 1;
  int device = 0;
};

/// CUmemAllocationProp, for device memory that can be exported as a descriptor.
struct allocation_properties {
  int type = 1;
  int handle_types = descriptor_handle;
  location where;
  void* unused = nullptr;
  std::uint64_t flags = 0;
};

/// CUmemAccessDesc, for reading and writing.
struct access {
  location from;
  int flags = 3;
};

/// CUDA_MEMCPY3D, within the device.
struct box_copy {
  struct side {
    std::array<std::size_t, 4> origin{};
    int memory_type = 2;
    void* host = nullptr;
    address start = 0;
    std::array<void*, 2> unused{};
    std::size_t row_pitch = 0;
    std::size_t rows_in_slice = 0;
  };

  side source;
  side target;
  std::size_t width = 0;
  std::size_t rows = 1;
  std::size_t slices = 1;
};
static_assert(sizeof(box_copy) == 200);

/// The first version of CUDA_KERNEL_NODE_PARAMS. It also holds all that a launch needs.
struct kernel_call {
  function_handle function = nullptr;
  std::array<unsigned, 3> grid{1, 1, 1};
  std::array<unsigned, 3> block{1, 1, 1};
  unsigned shared_size = 0;
  void** parameters = nullptr;
  void** extra = nullptr;
};
static_assert(sizeof(kernel_call) == 56);

/// api.cpp gives each one's name in the driver.
struct api {
  status (*init)(unsigned flags);
  status (*error_name)(status, const char** name);
  status (*device_count)(int* count);
  status (*device_get)(int* device, int ordinal);
  status (*device_uuid)(std::array<unsigned char, 16>* uuid, int device);
  status (*device_attribute_get)(int* value, device_attribute, int device);
  status (*context_retain)(context_handle*, int device);
  status (*context_set)(context_handle);
  status (*priority_range)(int* lowest, int* highest);

  status (*address_reserve)(address*, std::size_t size, std::size_t alignment, address wanted,
                            unsigned long long flags);
  status (*address_free)(address, std::size_t size);
  status (*memory_granularity)(std::size_t*, const allocation_properties*, int option);
  status (*memory_create)(allocation_handle*, std::size_t size, const allocation_properties*, unsigned long long flags);
  status (*memory_map)(address, std::size_t size, std::size_t offset, allocation_handle, unsigned long long flags);
  status (*memory_allow)(address, std::size_t size, const access*, std::size_t count);
  status (*memory_unmap)(address, std::size_t size);
  status (*memory_release)(allocation_handle);
  status (*memory_export)(void* descriptor, allocation_handle, int type, unsigned long long flags);
  /// The driver declares `descriptor` as a pointer, and takes its value for the number.
  status (*memory_import)(allocation_handle*, std::intptr_t descriptor, int type);
  status (*memory_set)(address, unsigned char value, std::size_t size, stream_handle);
  status (*host_allocate)(void**, std::size_t size, unsigned flags);
  status (*host_address)(address*, void* host, unsigned flags);
  status (*host_register)(void*, std::size_t size, unsigned flags);
  status (*host_unregister)(void*);

  status (*link_create)(unsigned count, jit_option*, void** values, link_handle*);
  status (*link_add)(link_handle, int type, void* data, std::size_t size, const char* name, unsigned count, jit_option*,
                     void** values);
  status (*link_complete)(link_handle, void** image, std::size_t* size);
  status (*link_destroy)(link_handle);
  status (*module_load)(module_handle*, const void* image);
  status (*module_unload)(module_handle);
  status (*module_function)(function_handle*, module_handle, const char* name);
  status (*function_attribute_get)(int* value, function_attribute, function_handle);
  status (*function_attribute_set)(function_handle, function_attribute, int value);

  status (*stream_create)(stream_handle*, unsigned flags, int priority);
  status (*stream_set)(stream_handle, int attribute, const stream_priority*);
  status (*stream_query)(stream_handle);
  status (*stream_synchronize)(stream_handle);
  status (*stream_wait)(stream_handle, event_handle, unsigned flags);
  status (*stream_write)(stream_handle, address, std::uint32_t value, unsigned flags);
  status (*event_create)(event_handle*, unsigned flags);
  status (*event_record)(event_handle, stream_handle);
  status (*event_elapsed)(float* milliseconds, event_handle start, event_handle end);

  status (*launch)(function_handle, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned shared_size, stream_handle, void** parameters,
                   void** extra);
  status (*upload)(address target, const void* source, std::size_t size, stream_handle);
  status (*download)(void* target, address source, std::size_t size, stream_handle);
  status (*copy)(address target, address source, std::size_t size, stream_handle);
  status (*copy_box)(const box_copy*, stream_handle);

  status (*graph_create)(graph_handle*, unsigned flags);
  status (*graph_add_kernel)(node_handle*, graph_handle, const node_handle* after, std::size_t count,
                             const kernel_call*);
  status (*graph_add_copy)(node_handle*, graph_handle, const node_handle* after, std::size_t count, const box_copy*,
                           context_handle);
  status (*graph_add_empty)(node_handle*, graph_handle, const node_handle* after, std::size_t count);
  status (*graph_instantiate)(executable_handle*, graph_handle, unsigned long long flags);
  status (*graph_destroy)(graph_handle);
  status (*executable_set_kernel)(executable_handle, node_handle, const kernel_call*);
  status (*executable_launch)(executable_handle, stream_handle);
  status (*executable_destroy)(executable_handle);
};

/// From `libcuda.so.1`, which stays loaded.
common::result<api> load_api();

}  // namespace clmux::server::cuda
