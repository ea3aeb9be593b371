#include "tests/bench/loops/workbench.hpp"

#include <algorithm>

namespace clmux::bench {
namespace {

// The items are unsigned, so that a long run may wrap them.
constexpr const char* source = R"(
kernel void add(global uint* values, uint addend) { values[get_global_id(0)] += addend; }

kernel void sum(global const uint* left, global const uint* right, global uint* total) {
  const size_t at = get_global_id(0);
  total[at] = left[at] + right[at];
}

kernel void wide(global uint* values, global uint* b1, global uint* b2, global uint* b3, global uint* b4,
                 global uint* b5, global uint* b6, global uint* b7, uint addend, uint s1, uint s2, uint s3, float4 v0,
                 float4 v1, float4 v2, float4 v3) {
  values[get_global_id(0)] += addend;
}

kernel void invert(read_only image2d_t picture, write_only image2d_t negative) {
  const int2 pixel = (int2)(get_global_id(0), get_global_id(1));
  write_imageui(negative, pixel, 255 - read_imageui(picture, pixel));
}
)";

cl::Image2D new_picture(const cl::Context& context) {
  return {context, CL_MEM_READ_WRITE, {CL_RGBA, CL_UNSIGNED_INT8}, picture_side, picture_side};
}

}  // namespace

void expect(bool is_right) {
  if (!is_right) throw std::runtime_error{"a wrong result"};
}

void expect_all(std::span<const cl_uint> items, const expectation& expected) {
  for (std::size_t at = 0; at < items.size(); ++at) expect(items[at] == expected(at));
}

workbench::workbench(const cl::Device& device)
    : context{device},
      program{context, source, true},
      pinned{static_cast<cl_uint*>(
          queue.enqueueMapBuffer(staging, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0, bytes_of(few_items)))},
      picture{new_picture(context)},
      negative{new_picture(context)} {}

void workbench::reset() {
  input[0] = 1;
  std::ranges::fill(output, 0);
  write(first, items_in_mib, CL_FALSE);
  write(second, items_in_mib, CL_FALSE);
  write(operands[0], few_items, CL_FALSE);
  queue.finish();
  streams.clear();
}

void workbench::finish() const {
  queue.finish();
  for (const auto& stream : streams) stream.first.finish();
}

cl::Buffer workbench::new_buffer(std::size_t bytes, cl_mem_flags flags) const { return {context, flags, bytes}; }

cl::Buffer workbench::copy_of_input(std::size_t items) {
  return {context, CL_MEM_COPY_HOST_PTR, bytes_of(items), input.data()};
}

workbench::wide_buffers workbench::new_wide_buffers() {
  wide_buffers buffers;
  for (cl::Buffer& buffer : buffers) buffer = copy_of_input(few_items);
  return buffers;
}

void workbench::write(const cl::Buffer& to, std::size_t items, cl_bool blocking) const {
  queue.enqueueWriteBuffer(to, blocking, 0, bytes_of(items), input.data());
}

void workbench::read(const cl::Buffer& from, std::size_t items, cl_bool blocking) {
  queue.enqueueReadBuffer(from, blocking, 0, bytes_of(items), output.data());
}

void workbench::increment(const cl::Buffer& values, std::size_t items) {
  queue.enqueueNDRangeKernel(with_arguments(add, values, 1U), cl::NullRange, items);
}

void workbench::expect_holds(const cl::Buffer& buffer, const expectation& expected) {
  const std::size_t items = buffer.getInfo<CL_MEM_SIZE>() / sizeof(cl_uint);
  read(buffer, items, CL_TRUE);
  expect_all(std::span{output}.first(items), expected);
}

}  // namespace clmux::bench
