#include <CL/cl_icd.h>

#include "tests/integration/opencl/fixture.hpp"

namespace clmux::test {
namespace {

using opencl_object = opencl_fixture;

TEST_F(opencl_object, no_slot_of_the_table_is_null_and_missing_features_give_their_errors) {
  const cl_icd_dispatch& table = **reinterpret_cast<const cl_icd_dispatch**>(device());
  EXPECT_EQ(std::ranges::count(std::bit_cast<std::array<void*, sizeof table / sizeof(void*)>>(table), nullptr), 0);
  cl_int status = CL_SUCCESS;
  EXPECT_EQ(clCreatePipe(context(), 0, 4, 4, nullptr, &status), nullptr);
  EXPECT_EQ(status, CL_INVALID_OPERATION);
  EXPECT_EQ(device.getInfo<CL_DEVICE_EXTENSIONS>().find("cl_khr_command_buffer"), std::string::npos);
  EXPECT_NE(device.getInfo<CL_DEVICE_EXTENSIONS>().find("cl_khr_global_int32_base_atomics"), std::string::npos);
}

TEST_F(opencl_object, a_queue_on_the_device_is_refused_and_the_worker_lives) {
  const std::array<cl_queue_properties, 3> properties{CL_QUEUE_PROPERTIES,
                                                      CL_QUEUE_ON_DEVICE | CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, 0};
  cl_int status = CL_SUCCESS;
  EXPECT_EQ(clCreateCommandQueueWithProperties(context(), device(), properties.data(), &status), nullptr);
  EXPECT_EQ(status, CL_INVALID_QUEUE_PROPERTIES);
  EXPECT_EQ(result_of(add.getInfo<CL_KERNEL_PROGRAM>()), (numbers{11, 12}));
}

TEST_F(opencl_object, an_object_keeps_what_it_was_made_from_and_counts_as_a_reference) {
  bool destroyed = false;
  std::optional<cl::Kernel> kernel;
  {
    const cl::Context own{device};
    clSetContextDestructorCallback(
        own(), [](cl_context, void* flag) { *static_cast<bool*>(flag) = true; }, &destroyed);
    EXPECT_EQ(own.getInfo<CL_CONTEXT_REFERENCE_COUNT>(), 1U);
    const cl::Program program{own, add_source, true};
    kernel.emplace(program, "add");
    EXPECT_EQ(own.getInfo<CL_CONTEXT_REFERENCE_COUNT>(), 2U);
    EXPECT_EQ(program.getInfo<CL_PROGRAM_REFERENCE_COUNT>(), 2U);
  }
  EXPECT_EQ(kernel->getInfo<CL_KERNEL_CONTEXT>().getInfo<CL_CONTEXT_NUM_DEVICES>(), 1U);
  EXPECT_FALSE(destroyed);
  kernel.reset();
  EXPECT_TRUE(destroyed);

  const cl::Buffer data = holding({1});
  const cl::Event done = launch(queue, add, data, 1);
  EXPECT_EQ(data.getInfo<CL_MEM_REFERENCE_COUNT>(), 1U);
  EXPECT_EQ(done.getInfo<CL_EVENT_REFERENCE_COUNT>(), 1U);
}

TEST_F(opencl_object, handles_of_another_kind_or_context_are_refused) {
  const workbench other;
  const cl::Buffer data = holding({1});
  EXPECT_EQ(clRetainMemObject(reinterpret_cast<cl_mem>(queue())), CL_INVALID_MEM_OBJECT);
  EXPECT_EQ(error_of([&] { static_cast<void>(other.contents(data)); }), CL_INVALID_CONTEXT);
  EXPECT_EQ(error_of([&] { launch(other.queue, add, data, 1); }), CL_INVALID_CONTEXT);
  EXPECT_EQ(error_of([&] { launch(queue, add, data, 1, {cl::UserEvent{other.context}}); }), CL_INVALID_CONTEXT);
}

TEST_F(opencl_object, more_items_than_a_driver_can_count_groups_need_no_local_size) {
  const cl::Buffer data = holding({1});
  add.setArg(0, data);
  add.setArg(1, 1);
  cl::UserEvent never{context};
  const std::vector<cl::Event> gate{never};
  const auto status_over = [&](const cl::NDRange& items) {
    return error_of([&] { queue.enqueueNDRangeKernel(add, cl::NullRange, items, cl::NullRange, &gate); });
  };
  EXPECT_EQ(status_over({std::size_t{1} << 32}), CL_SUCCESS);
  EXPECT_EQ(status_over({65'537, 3 << 16}), CL_SUCCESS);
  // A prime.
  EXPECT_EQ(status_over({4'294'967'311}), CL_INVALID_WORK_GROUP_SIZE);
  never.setStatus(-1);
}

TEST_F(opencl_object, an_image_gives_back_the_properties_that_it_was_made_with) {
  const std::array<cl_mem_properties, 1> none{};
  const cl_image_format format{CL_RGBA, CL_UNORM_INT8};
  const cl_image_desc shape{.image_type = CL_MEM_OBJECT_IMAGE2D, .image_width = 4, .image_height = 4};
  for (const cl_mem_properties* list : {none.data(), static_cast<const cl_mem_properties*>(nullptr)}) {
    const cl::Memory image{clCreateImageWithProperties(context(), list, 0, &format, &shape, nullptr, nullptr), false};
    std::size_t size = 1;
    EXPECT_EQ(clGetMemObjectInfo(image(), CL_MEM_PROPERTIES, 0, nullptr, &size), CL_SUCCESS);
    EXPECT_EQ(size, list != nullptr ? sizeof none : 0);
  }
}

TEST_F(opencl_object, a_launch_that_could_crash_the_driver_is_refused) {
  cl::Kernel kernel = build(
      "typedef struct { int parts[5]; } five; kernel void take(global int* data, five value, local int* room) { *data "
      "= value.parts[4]; }",
      "take");
  const auto launch_over = [&](const cl::NDRange& global, const cl::NDRange& local) {
    return error_of([&] { queue.enqueueNDRangeKernel(kernel, cl::NullRange, global, local); });
  };
  EXPECT_EQ(launch_over(1, 1), CL_INVALID_KERNEL_ARGS);
  EXPECT_EQ(error_of([&] { kernel.setArg(0, cl_ulong{0x1234}); }), CL_INVALID_MEM_OBJECT);
  EXPECT_EQ(error_of([&] { kernel.setArg(1, 0); }), CL_INVALID_ARG_SIZE);
  kernel.setArg(0, holding({0}));
  kernel.setArg(1, std::array{1, 2, 3, 4, 5});
  kernel.setArg(2, cl::Local(4));
  EXPECT_EQ(launch_over(1, 1), CL_INVALID_MEM_OBJECT);
  const cl::Buffer data = holding({0});
  kernel.setArg(0, data);
  EXPECT_EQ(launch_over(3, 2), CL_INVALID_WORK_GROUP_SIZE);
  EXPECT_EQ(launch_over(1 << 20, 1 << 20), CL_INVALID_WORK_ITEM_SIZE);
  EXPECT_EQ(launch_over(0, cl::NullRange), CL_SUCCESS);
  EXPECT_EQ(clEnqueueNDRangeKernel(queue(), kernel(), 1, nullptr, nullptr, nullptr, 0, nullptr, nullptr), CL_SUCCESS);
  EXPECT_EQ(contents(data), numbers{0});
  const cl::Kernel clone = kernel.clone();
  kernel.setArg(2, cl::Local(std::size_t{1} << 40));
  EXPECT_EQ(launch_over(1, 1), CL_OUT_OF_RESOURCES);
  queue.enqueueNDRangeKernel(clone, cl::NullRange, 1);
  EXPECT_EQ(contents(data), numbers{5});
}

TEST(opencl_queues, a_priority_hint_is_taken_and_a_bad_one_refused) {
  const workbench bench;
  EXPECT_NE(bench.device.getInfo<CL_DEVICE_EXTENSIONS>().find("cl_khr_priority_hints"), std::string::npos);
  cl_int status = CL_SUCCESS;
  const auto hinted = [&](cl_queue_properties hint) {
    const std::array<cl_queue_properties, 3> list{CL_QUEUE_PRIORITY_KHR, hint, 0};
    return cl::CommandQueue{clCreateCommandQueueWithProperties(bench.context(), bench.device(), list.data(), &status)};
  };
  const cl::Buffer data = bench.holding({1});
  for (const int hint : {CL_QUEUE_PRIORITY_LOW_KHR, CL_QUEUE_PRIORITY_MED_KHR, CL_QUEUE_PRIORITY_HIGH_KHR})
    workbench::launch(hinted(static_cast<cl_queue_properties>(hint)), bench.build(add_source, "add"), data, 1).wait();
  EXPECT_EQ(bench.contents(data), numbers{4});
  hinted(3);
  EXPECT_EQ(status, CL_INVALID_VALUE);
}

}  // namespace
}  // namespace clmux::test
