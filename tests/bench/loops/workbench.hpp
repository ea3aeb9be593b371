#pragma once

#include <array>
#include <functional>
#include <span>
#include <vector>

#include "tests/bench/opencl.hpp"

namespace clmux::bench {

inline constexpr std::size_t few_items = 1024;
inline constexpr std::size_t items_in_mib = (1 << 20) / sizeof(cl_uint);
inline constexpr std::size_t picture_side = 512;

constexpr std::size_t bytes_of(std::size_t items) { return items * sizeof(cl_uint); }

/// What the item at an index should hold.
using expectation = std::function<cl_uint(std::size_t at)>;

void expect(bool is_right);
void expect_all(std::span<const cl_uint> items, const expectation& expected);

/// The OpenCL objects that the loops share. After a reset, `input` and the buffers that are kept hold ones.
struct workbench {
  using wide_buffers = std::array<cl::Buffer, 8>;

  explicit workbench(const cl::Device& device);
  workbench(const workbench&) = delete;
  workbench& operator=(const workbench&) = delete;

  void reset();
  /// Waits for every queue that a loop may leave busy.
  void finish() const;

  [[nodiscard]] cl::Buffer new_buffer(std::size_t bytes, cl_mem_flags flags = CL_MEM_READ_WRITE) const;
  [[nodiscard]] cl::Buffer copy_of_input(std::size_t items);
  [[nodiscard]] wide_buffers new_wide_buffers();

  /// From `input`.
  void write(const cl::Buffer& to, std::size_t items, cl_bool blocking) const;
  /// Into `output`.
  void read(const cl::Buffer& from, std::size_t items, cl_bool blocking);
  /// Adds 1 to the first items.
  void increment(const cl::Buffer& values, std::size_t items = few_items);
  /// Reads the whole buffer.
  void expect_holds(const cl::Buffer& buffer, const expectation& expected);

  std::vector<cl_uint> input = std::vector<cl_uint>(items_in_mib, 1);
  std::vector<cl_uint> output = std::vector<cl_uint>(items_in_mib);

  cl::Context context;
  cl::CommandQueue queue{context};
  cl::CommandQueue other_queue{context};
  cl::CommandQueue profiling_queue{context, CL_QUEUE_PROFILING_ENABLE};
  /// The ceiling's, made only when it runs.
  std::vector<std::pair<cl::CommandQueue, wide_buffers>> streams;

  cl::Program program;
  cl::Kernel add{program, "add"};
  cl::Kernel sum{program, "sum"};
  cl::Kernel wide{program, "wide"};
  cl::Kernel invert{program, "invert"};

  cl::Buffer first = copy_of_input(items_in_mib);
  cl::Buffer second = copy_of_input(items_in_mib);
  wide_buffers operands = new_wide_buffers();
  cl::Buffer mappable = new_buffer(bytes_of(few_items), CL_MEM_ALLOC_HOST_PTR);
  cl::Buffer staging = new_buffer(bytes_of(few_items), CL_MEM_ALLOC_HOST_PTR);
  /// Where `staging` stays mapped.
  cl_uint* pinned;
  cl::Image2D picture;
  cl::Image2D negative;
};

/// Sets every argument, as programs do before each launch.
template <typename... Arguments>
cl::Kernel& with_arguments(cl::Kernel& kernel, const Arguments&... arguments) {
  cl_uint index = 0;
  (kernel.setArg(index++, arguments), ...);
  return kernel;
}

}  // namespace clmux::bench
