#include "tests/integration/opencl/fixture.hpp"

namespace clmux::test {
namespace {

using floats = std::vector<cl_float>;

struct opencl_image : opencl_fixture {
  const cl::ImageFormat integers{CL_RGBA, CL_SIGNED_INT32};

  template <typename... Arguments>
  void run_once(const cl::Program& program, const char* name, const Arguments&... arguments) {
    cl::KernelFunctor<Arguments...>{program, name}({queue, 1}, arguments...);
  }
};

TEST_F(opencl_image, kernels_read_and_write_every_type) {
  const cl::Program program{context, R"(
    #pragma OPENCL EXTENSION cl_khr_3d_image_writes : enable
    #define PAIR(name, type, at) \
      kernel void get_##name(read_only type from, global int* to) { *to = read_imagei(from, at).y; } \
      kernel void put_##name(write_only type to) { write_imagei(to, at, (int4)(-1)); }
    PAIR(row, image1d_t, 2)
    PAIR(in_buffer, image1d_buffer_t, 2)
    PAIR(rows, image1d_array_t, (int2)(2, 1))
    PAIR(plane, image2d_t, (int2)(2, 1))
    PAIR(planes, image2d_array_t, (int4)(2, 1, 1, 0))
    PAIR(volume, image3d_t, (int4)(2, 1, 1, 0)))",
                            true};
  const cl::Buffer backing{context, CL_MEM_READ_WRITE, 1024};
  const std::vector<std::tuple<std::string, cl::Memory, triple>> images{
      {"row", cl::Image1D{context, 0, integers, 5}, {5, 1, 1}},
      {"in_buffer", cl::Image1DBuffer{context, 0, integers, 5, backing}, {5, 1, 1}},
      {"rows", cl::Image1DArray{context, 0, integers, 3, 5, 0}, {5, 3, 1}},
      {"plane", cl::Image2D{context, 0, integers, 5, 3}, {5, 3, 1}},
      {"planes", cl::Image2DArray{context, 0, integers, 2, 5, 3, 0, 0}, {5, 3, 2}},
      {"volume", cl::Image3D{context, 0, integers, 5, 3, 2}, {5, 3, 2}}};
  const cl::Buffer result = holding({0});
  for (const auto& [name, image, size] : images) {
    SCOPED_TRACE(name);
    numbers pixels(4 * size[0] * size[1] * size[2]);
    std::iota(pixels.begin(), pixels.end(), 0);
    const std::size_t at = std::size_t{4} * (2 + (size[1] > 1 ? 5 : 0) + (size[2] > 1 ? 15 : 0));
    ASSERT_EQ(clEnqueueWriteImage(queue(), image(), CL_TRUE, triple{}.data(), size.data(), 0, 0, pixels.data(), 0,
                                  nullptr, nullptr),
              CL_SUCCESS);
    run_once(program, ("get_" + name).c_str(), image, result);
    EXPECT_EQ(contents(result), numbers{pixels[at + 1]});
    run_once(program, ("put_" + name).c_str(), image);
    run_once(program, ("get_" + name).c_str(), image, result);
    EXPECT_EQ(contents(result), numbers{-1});
    numbers found(pixels.size());
    ASSERT_EQ(clEnqueueReadImage(queue(), image(), CL_TRUE, triple{}.data(), size.data(), 0, 0, found.data(), 0,
                                 nullptr, nullptr),
              CL_SUCCESS);
    std::fill_n(&pixels[at], 4, -1);
    EXPECT_EQ(found, pixels);
  }
  EXPECT_EQ(contents(backing).at(8), -1);
  EXPECT_EQ(error_of([&] { run_once(program, "put_volume", std::get<cl::Memory>(images[3])); }), CL_INVALID_MEM_OBJECT);
  EXPECT_EQ(error_of([&] { run_once(program, "put_plane", result); }), CL_INVALID_MEM_OBJECT);
}

TEST_F(opencl_image, a_fill_gives_kernels_its_colour_in_every_format) {
  const cl::Program program{context, R"(
    kernel void get(read_only image2d_t from, global float4* to) {
      to[0] = read_imagef(from, (int2)(0, 0));
      to[1] = read_imagef(from, (int2)(1, 1));
    })",
                            true};
  std::vector<cl::ImageFormat> formats;
  context.getSupportedImageFormats(CL_MEM_READ_ONLY, CL_MEM_OBJECT_IMAGE2D, &formats);
  const cl::Buffer result{context, CL_MEM_READ_WRITE, 8 * sizeof(cl_float)};
  int tried = 0;
  for (const cl::ImageFormat& format : formats) {
    const cl_channel_order order = format.image_channel_order;
    const bool is_integer =
        format.image_channel_data_type >= CL_SIGNED_INT8 && format.image_channel_data_type <= CL_UNSIGNED_INT32;
    if (is_integer || (order != CL_RGBA && order != CL_BGRA && order != CL_ARGB && order != CL_sRGBA)) continue;
    ++tried;
    const cl::Image2D image{context, CL_MEM_READ_ONLY, format, 3, 12};
    queue.enqueueFillImage(image, cl_float4{{1, 1, 1, 1}}, {0, 0, 0}, {3, 12, 1});
    queue.enqueueFillImage(image, cl_float4{{0.25F, 0.5F, 0.75F, 0}}, {1, 1, 0}, {2, 11, 1});
    run_once(program, "get", image, result);
    floats found(8);
    queue.enqueueReadBuffer(result, CL_TRUE, 0, found.size() * sizeof(cl_float), found.data());
    const floats expected{1, 1, 1, 1, 0.25F, 0.5F, 0.75F, 0};
    for (std::size_t at = 0; at < found.size(); ++at)
      EXPECT_NEAR(found[at], expected[at], 0.01) << std::hex << order << ' ' << format.image_channel_data_type;
  }
  EXPECT_GE(tried, 4);
}

TEST_F(opencl_image, a_sampler_decides_how_a_kernel_reads) {
  const cl::Program program{context, R"(
    kernel void get(read_only image2d_t from, sampler_t how, float x, global int* to) {
      *to = round(read_imagef(from, how, (float2)(x, 0.5f)).x);
    })",
                            true};
  floats pixels{10, 0, 0, 0, 30, 0, 0, 0};
  const cl::Image2D image{context,      CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR, {CL_RGBA, CL_FLOAT}, 2, 1, 0,
                          pixels.data()};
  const cl::Buffer result = holding({0});
  const auto sample = [&](cl_bool normalized, cl_addressing_mode addressing, cl_filter_mode filter, cl_float x) {
    run_once(program, "get", image, cl::Sampler{context, normalized, addressing, filter}, x, result);
    return contents(result).at(0);
  };
  EXPECT_EQ(sample(CL_FALSE, CL_ADDRESS_CLAMP_TO_EDGE, CL_FILTER_NEAREST, 5), 30);
  EXPECT_EQ(sample(CL_FALSE, CL_ADDRESS_CLAMP, CL_FILTER_NEAREST, 5), 0);
  EXPECT_EQ(sample(CL_FALSE, CL_ADDRESS_CLAMP_TO_EDGE, CL_FILTER_LINEAR, 1), 20);
  EXPECT_EQ(sample(CL_TRUE, CL_ADDRESS_REPEAT, CL_FILTER_NEAREST, 1.25F), 10);
}

TEST_F(opencl_image, a_mapping_has_the_pitch_of_the_programs_memory_or_none_to_spare) {
  for (const cl_mem_flags flags : {CL_MEM_USE_HOST_PTR, CL_MEM_COPY_HOST_PTR}) {
    constexpr std::size_t pixel = 4 * sizeof(cl_int);
    numbers own(std::size_t{4} * 3 * 2);
    std::iota(own.begin(), own.end(), 0);
    const cl::Image2D image{context, flags, integers, 2, 2, 3 * pixel, own.data()};
    std::size_t pitch = 0;
    auto* mapped = static_cast<cl_int*>(
        queue.enqueueMapImage(image, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, {1, 0, 0}, {1, 2, 1}, &pitch, nullptr));
    EXPECT_EQ(pitch, (flags == CL_MEM_USE_HOST_PTR ? 3 : 2) * pixel);
    EXPECT_EQ(mapped == &own[4], flags == CL_MEM_USE_HOST_PTR);
    EXPECT_EQ(std::exchange(mapped[pitch / sizeof(cl_int)], -1), 16);
    queue.enqueueUnmapMemObject(image, mapped);
    const cl::Image2D copy{context, 0, integers, 2, 2};
    queue.enqueueCopyImage(image, copy, {0, 0, 0}, {0, 0, 0}, {2, 2, 1});
    numbers found(16);
    queue.enqueueReadImage(copy, CL_TRUE, {0, 0, 0}, {2, 2, 1}, 0, 0, found.data());
    EXPECT_EQ(found, (numbers{0, 1, 2, 3, 4, 5, 6, 7, 12, 13, 14, 15, -1, 17, 18, 19}));
  }
}

/// Its own queue has a long kernel before the commands that a test gives it.
struct opencl_image_beside_a_busy_queue : opencl_image {
  opencl_image_beside_a_busy_queue() {
    queue.enqueueFillImage(image, cl_int4{{1}}, {0, 0, 0}, {side, side, 1});
    queue.finish();
  }

  void occupy() {
    launch(
        busy,
        build("kernel void spin(volatile global int* data, int rounds) { while (rounds-- > 0) *data += 1; }", "spin"),
        holding({0}), 1'000'000);
  }
  cl_int pixel_for_a_kernel(cl_int x, cl_int y) {
    const cl::Buffer result = holding({0});
    run_once(reader, "get", image, cl_int2{{x, y}}, result);
    return contents(result).at(0);
  }

  static constexpr std::size_t side = 512;
  cl::Image2D image{context, 0, integers, side, side};
  cl::CommandQueue busy{context, device};
  cl::Program reader{
      context, "kernel void get(read_only image2d_t from, int2 at, global int* to) { *to = read_imagei(from, at).x; }",
      true};
};

TEST_F(opencl_image_beside_a_busy_queue, mapping_one_half_leaves_the_other_alone) {
  std::size_t pitch = 0;
  for (const cl_map_flags flags : {CL_MAP_READ, CL_MAP_READ | CL_MAP_WRITE}) {
    queue.enqueueFillImage(image, cl_int4{{1}}, {0, 0, 0}, {side, side, 1});
    queue.finish();
    occupy();
    void* left = busy.enqueueMapImage(image, CL_FALSE, flags, {0, 0, 0}, {side / 2, side, 1}, &pitch, nullptr);
    auto* right = static_cast<cl_int*>(
        queue.enqueueMapImage(image, CL_TRUE, CL_MAP_WRITE, {side - 1, side - 2, 0}, {1, 1, 1}, &pitch, nullptr));
    EXPECT_EQ(std::exchange(*right, 7), 1);
    busy.enqueueUnmapMemObject(image, left);
    busy.finish();
    queue.enqueueUnmapMemObject(image, right);
    EXPECT_EQ(pixel_for_a_kernel(side - 1, side - 2), 7);
  }
}

TEST_F(opencl_image_beside_a_busy_queue, a_fill_that_ends_after_a_kernel_has_read_elsewhere_is_seen_by_the_next) {
  occupy();
  busy.enqueueFillImage(image, cl_int4{{2}}, {0, side / 2, 0}, {side, side / 2, 1});
  EXPECT_EQ(pixel_for_a_kernel(0, 0), 1);
  busy.finish();
  EXPECT_EQ(pixel_for_a_kernel(0, side - 1), 2);
}

}  // namespace
}  // namespace clmux::test
