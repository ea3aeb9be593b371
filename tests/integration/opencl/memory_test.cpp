#include <future>
#include <thread>

#include "tests/integration/opencl/fixture.hpp"
#include "tests/support/opencl/random_commands.hpp"

namespace clmux::test {
namespace {

using opencl_memory = opencl_fixture;

TEST_F(opencl_memory, random_commands_on_several_threads_agree_with_a_model) {
  const cl::Program program = build_for_random_commands(device);
  const auto run_from = [&](std::uint64_t first) {
    for (std::uint64_t seed = first; seed < first + 50; ++seed) {
      const commands_report report = run_random_commands(program, seed);
      EXPECT_EQ(report.fault, "") << "seed " << seed;
      EXPECT_FALSE(report.error) << report.error->what() << " gave " << report.error->err() << " for seed " << seed;
    }
  };
  const std::array others{std::async(std::launch::async, run_from, 100), std::async(std::launch::async, run_from, 200)};
  run_from(0);
}

TEST_F(opencl_memory, a_mapping_of_the_programs_own_memory_points_into_it) {
  numbers own{1, 2, 3, 4};
  const cl::Buffer data{context, CL_MEM_USE_HOST_PTR, own.size() * sizeof(cl_int), own.data()};
  launch(queue, add, data, 10);
  void* mapped = queue.enqueueMapBuffer(data, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, sizeof(cl_int), 2 * sizeof(cl_int));
  EXPECT_EQ(mapped, &own[1]);
  EXPECT_EQ(data.getInfo<CL_MEM_MAP_COUNT>(), 1U);
  EXPECT_EQ(own[2], 13);
  EXPECT_EQ(error_of([&] { queue.enqueueMapBuffer(data, CL_TRUE, CL_MAP_WRITE, 0, 5); }), CL_INVALID_OPERATION);
  own[1] = 50;
  EXPECT_EQ(error_of([&] { queue.enqueueUnmapMemObject(data, own.data()); }), CL_INVALID_VALUE);
  queue.enqueueUnmapMemObject(data, mapped);
  launch(queue, add, data, 10);
  EXPECT_EQ(contents(data), (numbers{21, 60, 23, 24}));
  EXPECT_EQ(data.getInfo<CL_MEM_MAP_COUNT>(), 0U);
}

TEST_F(opencl_memory, a_mapping_that_stays_open_holds_no_command_back) {
  const cl::Buffer staging{context, CL_MEM_ALLOC_HOST_PTR, sizeof(cl_int)};
  auto* mapped =
      static_cast<cl_int*>(queue.enqueueMapBuffer(staging, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0, sizeof(cl_int)));
  const cl::Buffer data = holding({0});
  *mapped = 4;
  queue.enqueueWriteBuffer(data, CL_FALSE, 0, sizeof(cl_int), mapped);
  launch(queue, add, data, 1);
  queue.enqueueReadBuffer(data, CL_TRUE, 0, sizeof(cl_int), mapped);
  EXPECT_EQ(*mapped, 5);
  EXPECT_EQ(clEnqueueMigrateMemObjects(queue(), 1, &staging(), 0, 0, nullptr, nullptr), CL_SUCCESS);
  EXPECT_EQ(clFinish(queue()), CL_SUCCESS);
}

TEST_F(opencl_memory, migration_keeps_the_contents) {
  const cl::Buffer data = holding({1});
  for (const cl_mem_migration_flags flags : {0, CL_MIGRATE_MEM_OBJECT_HOST, 0}) {
    queue.enqueueMigrateMemObjects({data}, flags);
    launch(queue, add, data, 1);
  }
  EXPECT_EQ(contents(data), numbers{4});
}

TEST_F(opencl_memory, a_read_during_a_migration_to_the_host_waits_for_its_bytes) {
  const cl::Buffer data = holding(numbers(4 << 20));
  const cl::CommandQueue other{context, device};
  launch(queue, add, data, 5).wait();
  other.enqueueMigrateMemObjects({data}, CL_MIGRATE_MEM_OBJECT_HOST);
  cl_int last = 0;
  queue.enqueueReadBuffer(data, CL_TRUE, data.getInfo<CL_MEM_SIZE>() - sizeof last, sizeof last, &last);
  EXPECT_EQ(last, 5);
  other.finish();
}

TEST_F(opencl_memory, a_destructor_callback_never_runs_inside_an_unrelated_call) {
  std::promise<std::thread::id> called_on;
  cl::UserEvent gate{context};
  {
    cl::Buffer data = holding({1});
    data.setDestructorCallback(
        [](cl_mem, void* given) {
          static_cast<std::promise<std::thread::id>*>(given)->set_value(std::this_thread::get_id());
        },
        &called_on);
    queue.enqueueWriteBuffer(data, CL_FALSE, 0, 1, "", std::array{std::vector<cl::Event>{gate}}.data());
  }
  // This call ends the write, and so drops the buffer.
  gate.setStatus(CL_COMPLETE);
  EXPECT_NE(called_on.get_future().get(), std::this_thread::get_id());
}

TEST_F(opencl_memory, destructor_callbacks_wait_for_commands_and_run_latest_first) {
  struct record {
    std::string order;
    std::promise<void> done;
  } calls;
  cl::UserEvent gate{context};
  {
    cl::Buffer data = holding({1});
    const cl_buffer_region whole{0, sizeof(cl_int)};
    cl::Buffer part = data.createSubBuffer(0, CL_BUFFER_CREATE_TYPE_REGION, &whole);
    data.setDestructorCallback([](cl_mem, void* seen) { static_cast<record*>(seen)->done.set_value(); }, &calls);
    data.setDestructorCallback([](cl_mem, void* seen) { static_cast<record*>(seen)->order += " buffer"; }, &calls);
    part.setDestructorCallback([](cl_mem, void* seen) { static_cast<record*>(seen)->order += "part"; }, &calls);
    launch(queue, add, part, 1, {gate});
  }
  EXPECT_EQ(calls.order, "");
  gate.setStatus(CL_COMPLETE);
  calls.done.get_future().wait();
  EXPECT_EQ(calls.order, "part buffer");
  EXPECT_EQ(error_of([&] { queue.finish(); }), CL_SUCCESS);
}

TEST_F(opencl_memory, ranges_outside_a_buffer_are_refused_however_they_wrap) {
  cl::Buffer data = holding(numbers(1024));
  numbers host(1024);
  constexpr std::size_t huge = ~std::size_t{0};
  EXPECT_EQ(error_of([&] { queue.enqueueReadBuffer(data, CL_TRUE, huge, 2, host.data()); }), CL_INVALID_VALUE);
  EXPECT_EQ(error_of([&] { queue.enqueueFillBuffer(data, 0, 4, huge - 3); }), CL_INVALID_VALUE);
  const auto read_box = [&](const triple& origin, const triple& size, std::size_t row) {
    return error_of(
        [&] { queue.enqueueReadBufferRect(data, CL_TRUE, origin, triple{}, size, row, 0, 0, 0, host.data()); });
  };
  EXPECT_EQ(read_box({0, 63, 0}, {64, 1, 1}, 64), CL_SUCCESS);
  EXPECT_EQ(read_box({1, 63, 0}, {64, 1, 1}, 64), CL_INVALID_VALUE);
  EXPECT_EQ(read_box({0, huge, 0}, {1, 1, 1}, 64), CL_INVALID_VALUE);
  EXPECT_EQ(read_box({0, 0, 0}, {1, 3, 1}, huge / 2 + 1), CL_INVALID_VALUE);
  EXPECT_EQ(read_box({0, 0, 0}, {huge / 2 + 1, 2, 1}, 0), CL_INVALID_VALUE);

  const cl_buffer_region start{0, 64};
  const cl::Buffer part = data.createSubBuffer(0, CL_BUFFER_CREATE_TYPE_REGION, &start);
  EXPECT_EQ(error_of([&] { queue.enqueueCopyBuffer(data, part, 31, 0, 32); }), CL_MEM_COPY_OVERLAP);
  EXPECT_EQ(error_of([&] { queue.enqueueCopyBuffer(data, part, 32, 0, 32); }), CL_SUCCESS);
  const auto copy_columns = [&](std::size_t to) {
    return error_of([&] {
      queue.enqueueCopyBufferRect(data, data, triple{}, triple{to, 1, 0}, triple{8, 4, 1}, 16, 0, 16, 0);
    });
  };
  EXPECT_EQ(copy_columns(7), CL_MEM_COPY_OVERLAP);
  EXPECT_EQ(copy_columns(8), CL_SUCCESS);
  queue.finish();
}

TEST_F(opencl_memory, a_misaligned_sub_buffer_works_only_where_the_native_driver_allows_it) {
  cl::Buffer data = holding(numbers(6));
  const cl_buffer_region odd{4, 16};
  const auto make = [&] { return data.createSubBuffer(0, CL_BUFFER_CREATE_TYPE_REGION, &odd); };
  if (!device.getInfo<CL_DEVICE_VENDOR>().starts_with("NVIDIA")) {
    EXPECT_EQ(error_of(make), CL_MISALIGNED_SUB_BUFFER_OFFSET);
    return;
  }
  const cl::Buffer part = make();
  queue.enqueueFillBuffer(part, cl_int2{{1, 2}}, 0, 16);
  launch(queue, build(add_source, "add"), part, 10);
  EXPECT_EQ(contents(data), (numbers{0, 11, 12, 11, 12, 0}));
}

}  // namespace
}  // namespace clmux::test
