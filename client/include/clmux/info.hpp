#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "clmux/detail/handle.hpp"
#include "clmux/range.hpp"

namespace clmux {

enum class aspect {
  cpu,
  gpu,
  accelerator,
  custom,
  emulated,
  host_debuggable,
  fp16,
  fp64,
  atomic64,
  image,
  online_compiler,
  online_linker,
  queue_profiling,
  usm_device_allocations,
  usm_host_allocations,
  usm_atomic_host_allocations,
  usm_shared_allocations,
  usm_atomic_shared_allocations,
  usm_system_allocations,
};

namespace detail {

template <typename T>
struct returns {
  using return_type = T;
};

/// A numeric device query, by its OpenCL value.
struct device_query {
  std::uint32_t name;
};

template <typename T, std::uint32_t Name>
struct device_number : returns<T>, device_query {
  constexpr device_number() : device_query{Name} {}
};

}  // namespace detail

namespace info {

enum class device_type { cpu, gpu, accelerator, custom, automatic, host, all };
enum class local_mem_type { none, local, global };
enum class global_mem_cache_type { none, read_only, read_write };
enum class event_command_status { submitted, running, complete };

namespace platform {
struct name : detail::returns<std::string> {};
struct vendor : detail::returns<std::string> {};
struct version : detail::returns<std::string> {};
struct profile : detail::returns<std::string> {};
struct extensions : detail::returns<std::vector<std::string>> {};
}  // namespace platform

namespace device {
struct name : detail::returns<std::string> {};
struct vendor : detail::returns<std::string> {};
struct version : detail::returns<std::string> {};
struct driver_version : detail::returns<std::string> {};
struct extensions : detail::returns<std::vector<std::string>> {};
struct device_type : detail::returns<info::device_type> {};
struct platform : detail::returns<clmux::platform> {};
struct aspects : detail::returns<std::vector<aspect>> {};
template <int Dimensions = 3>
struct max_work_item_sizes : detail::returns<range<Dimensions>> {};

struct vendor_id : detail::device_number<std::uint32_t, 0x1001> {};
struct max_compute_units : detail::device_number<std::uint32_t, 0x1002> {};
struct max_work_item_dimensions : detail::device_number<std::uint32_t, 0x1003> {};
struct max_work_group_size : detail::device_number<std::size_t, 0x1004> {};
struct preferred_vector_width_char : detail::device_number<std::uint32_t, 0x1006> {};
struct preferred_vector_width_short : detail::device_number<std::uint32_t, 0x1007> {};
struct preferred_vector_width_int : detail::device_number<std::uint32_t, 0x1008> {};
struct preferred_vector_width_long : detail::device_number<std::uint32_t, 0x1009> {};
struct preferred_vector_width_float : detail::device_number<std::uint32_t, 0x100A> {};
struct preferred_vector_width_double : detail::device_number<std::uint32_t, 0x100B> {};
struct max_clock_frequency : detail::device_number<std::uint32_t, 0x100C> {};
struct address_bits : detail::device_number<std::uint32_t, 0x100D> {};
struct max_mem_alloc_size : detail::device_number<std::uint64_t, 0x1010> {};
struct max_parameter_size : detail::device_number<std::size_t, 0x1017> {};
struct mem_base_addr_align : detail::device_number<std::uint32_t, 0x1019> {};
struct global_mem_cache_type : detail::device_number<info::global_mem_cache_type, 0x101C> {};
struct global_mem_cache_line_size : detail::device_number<std::uint32_t, 0x101D> {};
struct global_mem_cache_size : detail::device_number<std::uint64_t, 0x101E> {};
struct global_mem_size : detail::device_number<std::uint64_t, 0x101F> {};
struct max_constant_buffer_size : detail::device_number<std::uint64_t, 0x1020> {};
struct max_constant_args : detail::device_number<std::uint32_t, 0x1021> {};
struct local_mem_type : detail::device_number<info::local_mem_type, 0x1022> {};
struct local_mem_size : detail::device_number<std::uint64_t, 0x1023> {};
struct error_correction_support : detail::device_number<bool, 0x1024> {};
struct profiling_timer_resolution : detail::device_number<std::size_t, 0x1025> {};
struct is_endian_little : detail::device_number<bool, 0x1026> {};
struct is_available : detail::device_number<bool, 0x1027> {};
struct is_compiler_available : detail::device_number<bool, 0x1028> {};
struct preferred_vector_width_half : detail::device_number<std::uint32_t, 0x1034> {};
struct host_unified_memory : detail::device_number<bool, 0x1035> {};
struct native_vector_width_char : detail::device_number<std::uint32_t, 0x1036> {};
struct native_vector_width_short : detail::device_number<std::uint32_t, 0x1037> {};
struct native_vector_width_int : detail::device_number<std::uint32_t, 0x1038> {};
struct native_vector_width_long : detail::device_number<std::uint32_t, 0x1039> {};
struct native_vector_width_float : detail::device_number<std::uint32_t, 0x103A> {};
struct native_vector_width_double : detail::device_number<std::uint32_t, 0x103B> {};
struct native_vector_width_half : detail::device_number<std::uint32_t, 0x103C> {};
struct printf_buffer_size : detail::device_number<std::size_t, 0x1049> {};
struct max_num_sub_groups : detail::device_number<std::uint32_t, 0x105C> {};
}  // namespace device

namespace context {
struct platform : detail::returns<clmux::platform> {};
struct devices : detail::returns<std::vector<clmux::device>> {};
}  // namespace context

namespace queue {
struct context : detail::returns<clmux::context> {};
struct device : detail::returns<clmux::device> {};
}  // namespace queue

namespace kernel {
struct function_name : detail::returns<std::string> {};
struct num_args : detail::returns<std::uint32_t> {};
}  // namespace kernel

namespace kernel_device_specific {
struct work_group_size : detail::returns<std::size_t> {};
struct compile_work_group_size : detail::returns<range<3>> {};
struct preferred_work_group_size_multiple : detail::returns<std::size_t> {};
struct private_mem_size : detail::returns<std::size_t> {};
}  // namespace kernel_device_specific

namespace event {
struct command_execution_status : detail::returns<event_command_status> {};
}  // namespace event

/// Times are CLOCK_MONOTONIC nanoseconds, comparable across the node's processes.
namespace event_profiling {
struct command_submit : detail::returns<std::uint64_t> {};
struct command_start : detail::returns<std::uint64_t> {};
struct command_end : detail::returns<std::uint64_t> {};
/// Whether start and end are what the daemon observed, because the driver withheld its own times.
struct estimated : detail::returns<bool> {};
}  // namespace event_profiling

}  // namespace info
}  // namespace clmux
