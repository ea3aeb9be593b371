#include <future>

#include "tests/integration/opencl/fixture.hpp"

namespace clmux::test {
namespace {

using opencl_event = opencl_fixture;

/// The status that a callback is given.
std::future<cl_int> on_status(cl::Event event, cl_int awaited) {
  auto* given = new std::promise<cl_int>;
  std::future<cl_int> status = given->get_future();
  const auto notify = [](cl_event, cl_int found, void* promise) {
    const std::unique_ptr<std::promise<cl_int>> owned{static_cast<std::promise<cl_int>*>(promise)};
    owned->set_value(found);
  };
  event.setCallback(awaited, notify, given);
  return status;
}

TEST_F(opencl_event, a_user_event_holds_back_its_own_queue_and_no_other_user_of_the_buffer) {
  const cl::Buffer data = holding({1});
  cl::UserEvent gate{context};
  const cl::CommandQueue held{context, device};
  const cl::Event first = launch(held, add, data, 10, {gate});
  const cl::Event second = launch(held, add, data, 100);
  launch(queue, add, data, 1000);
  EXPECT_EQ(contents(data), numbers{1001});
  EXPECT_GT(status_of(first), CL_RUNNING);
  EXPECT_GT(status_of(second), CL_RUNNING);
  gate.setStatus(CL_COMPLETE);
  second.wait();
  EXPECT_EQ(contents(data), numbers{1111});
  EXPECT_EQ(error_of([&] { gate.setStatus(CL_COMPLETE); }), CL_INVALID_OPERATION);
  EXPECT_EQ(clSetUserEventStatus(first(), CL_COMPLETE), CL_INVALID_EVENT);
}

TEST_F(opencl_event, a_failed_user_event_stops_what_waits_for_it_and_leaves_the_data_readable) {
  const cl::Buffer data = holding({1});
  cl::UserEvent gate{context};
  const cl::Event first = launch(queue, add, data, 10, {gate});
  const cl::Event second = launch(queue, add, data, 100, {first});
  std::future<cl_int> told = on_status(second, CL_COMPLETE);
  gate.setStatus(-77);
  EXPECT_EQ(error_of([&] { second.wait(); }), CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
  EXPECT_EQ(status_of(gate), -77);
  EXPECT_LT(status_of(first), 0);
  EXPECT_LT(told.get(), 0);
  cl_int value = 0;
  EXPECT_EQ(clEnqueueReadBuffer(queue(), data(), CL_TRUE, 0, sizeof value, &value, 1, &gate(), nullptr),
            CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
  EXPECT_EQ(clFinish(queue()), CL_SUCCESS);
  EXPECT_EQ(contents(data), numbers{1});
}

TEST_F(opencl_event, releasing_a_user_event_that_was_never_set_hangs_nothing) {
  const cl::Buffer data = holding({1});
  const cl::Event orphan = launch(queue, add, data, 10, {cl::UserEvent{context}});
  queue.finish();
  EXPECT_LT(status_of(orphan), 0);
}

TEST_F(opencl_event, out_of_order_a_marker_holds_nothing_back_and_a_barrier_everything) {
  const cl::CommandQueue loose{context, device, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE};
  const cl::Buffer data = holding({0});
  cl::UserEvent gate{context};
  launch(loose, add, data, 1, {gate});
  cl::Event marker;
  loose.enqueueMarkerWithWaitList(nullptr, &marker);
  launch(loose, add, data, 10).wait();
  loose.enqueueBarrierWithWaitList();
  const cl::Event last = launch(loose, add, data, 100);
  EXPECT_EQ(contents(data), numbers{10});
  EXPECT_GT(status_of(marker), CL_RUNNING);
  gate.setStatus(CL_COMPLETE);
  last.wait();
  EXPECT_EQ(status_of(marker), CL_COMPLETE);
  EXPECT_EQ(contents(data), numbers{111});
}

TEST_F(opencl_event, commands_and_callbacks_go_on_while_the_program_makes_no_call) {
  const cl::Buffer data = holding({0});
  // More than the worker takes at once.
  for (int count = 0; count < 3000; ++count) launch(queue, add, data, 1);
  cl_int value = 0;
  cl::Event read;
  queue.enqueueReadBuffer(data, CL_FALSE, 0, sizeof value, &value, nullptr, &read);
  for (const cl_int awaited : {CL_SUBMITTED, CL_RUNNING, CL_COMPLETE, CL_COMPLETE})
    EXPECT_EQ(on_status(read, awaited).get(), awaited);
  EXPECT_EQ(value, 3000);
}

TEST_F(opencl_event, polling_alone_sees_the_end) {
  const cl::Buffer data = holding({0});
  const cl::Event done = launch(queue, add, data, 1);
  EXPECT_TRUE(eventually([&] { return status_of(done) == CL_COMPLETE; }));
}

TEST_F(opencl_event, times_are_in_order_and_only_for_ended_commands_of_profiling_queues) {
  const cl::CommandQueue timed{context, device, CL_QUEUE_PROFILING_ENABLE};
  const cl::Buffer data = holding(numbers(3 << 20));
  numbers values(3 << 20);
  const auto start_error = [](const cl::Event& event) {
    return error_of([&] { event.getProfilingInfo<CL_PROFILING_COMMAND_START>(); });
  };
  cl_ulong earliest = device.getHostTimer();
  cl::UserEvent gate{context};
  std::vector<cl::Event> events{launch(timed, add, data, 1, {gate}), {}, {}, {}, {}};
  timed.enqueueWriteBuffer(data, CL_FALSE, 0, values.size() * sizeof(cl_int), values.data(), nullptr, &events[1]);
  timed.enqueueFillBuffer(data, 1, 0, 4, nullptr, &events[2]);
  timed.enqueueMarkerWithWaitList(nullptr, &events[3]);
  timed.enqueueReadBuffer(data, CL_FALSE, 0, 4, values.data(), nullptr, &events[4]);
  EXPECT_EQ(start_error(events[0]), CL_PROFILING_INFO_NOT_AVAILABLE);
  gate.setStatus(CL_COMPLETE);
  timed.finish();
  for (const cl::Event& each : events) {
    const std::array times{each.getProfilingInfo<CL_PROFILING_COMMAND_QUEUED>(),
                           each.getProfilingInfo<CL_PROFILING_COMMAND_SUBMIT>(),
                           each.getProfilingInfo<CL_PROFILING_COMMAND_START>(),
                           each.getProfilingInfo<CL_PROFILING_COMMAND_END>(), device.getHostTimer()};
    EXPECT_TRUE(std::ranges::is_sorted(times));
    EXPECT_LE(std::exchange(earliest, times[3]), times[2]);
  }
  EXPECT_LT(events[0].getProfilingInfo<CL_PROFILING_COMMAND_START>(),
            events[0].getProfilingInfo<CL_PROFILING_COMMAND_END>());
  EXPECT_EQ(start_error(gate), CL_PROFILING_INFO_NOT_AVAILABLE);
  const cl::Event untimed = launch(queue, add, data, 1);
  untimed.wait();
  EXPECT_EQ(start_error(untimed), CL_PROFILING_INFO_NOT_AVAILABLE);
}

}  // namespace
}  // namespace clmux::test
