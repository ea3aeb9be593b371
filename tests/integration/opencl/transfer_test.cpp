// Small reads and writes keep their place among kernels that are still running.

#include "tests/integration/opencl/fixture.hpp"

namespace clmux::test {
namespace {

/// OpenCL does not promise that this race works, but programs rely on it.
[[gnu::no_sanitize_thread]] cl_int arrived(const volatile cl_int& target) { return target; }

class opencl_transfers : public opencl_fixture {
 protected:
  /// So that what follows finds unfinished commands before it.
  void keep_busy() const { launch(queue, m_slow, m_scratch, 300'000); }

  void write(const cl::Buffer& data, const cl_int& value, const std::vector<cl::Event>& awaited = {}) const {
    queue.enqueueWriteBuffer(data, CL_FALSE, 0, sizeof value, &value, &awaited);
  }
  void read(const cl::Buffer& data, cl_int& value) const {
    queue.enqueueReadBuffer(data, CL_FALSE, 0, sizeof value, &value);
  }

 private:
  cl::Kernel m_slow = build(
      "kernel void slow(global uint* data, int steps) { uint v = *data; while (steps--) v = v * v + 1; *data = v; }",
      "slow");
  cl::Buffer m_scratch = holding({1});
};

TEST_F(opencl_transfers, a_write_sends_what_an_earlier_read_has_brought_to_its_source) {
  const cl::Buffer first = holding({0});
  const cl::Buffer second = holding({0});
  cl_int passed = -1;
  for (int round = 0; round < 100; ++round) {
    keep_busy();
    launch(queue, add, first, 1);
    read(first, passed);
    write(second, passed);
    launch(queue, add, second, 10);
    read(second, passed);
    write(first, passed);
  }
  EXPECT_EQ(contents(first), numbers{1100});
}

TEST_F(opencl_transfers, a_read_that_is_flushed_arrives_with_no_further_call) {
  const cl::Buffer data = holding({0});
  cl_int seen = 0;
  keep_busy();
  launch(queue, add, data, 7);
  read(data, seen);
  queue.flush();
  EXPECT_TRUE(eventually([&] { return arrived(seen) == 7; }));
  queue.finish();
}

TEST_F(opencl_transfers, a_write_behind_a_user_event_sends_what_its_source_holds_then) {
  const cl::Buffer data = holding({0});
  cl::UserEvent filled{context};
  cl_int value = 1;
  keep_busy();
  write(data, value, {filled});
  launch(queue, add, data, 10);
  value = 2;
  filled.setStatus(CL_COMPLETE);
  EXPECT_EQ(contents(data), numbers{12});
}

TEST_F(opencl_transfers, more_than_the_staging_ring_holds_arrive_in_order) {
  constexpr std::size_t count = 12'000;
  constexpr std::size_t bytes = count * sizeof(cl_int);
  const cl::Buffer data = holding(numbers(count));
  std::vector<numbers> written;
  std::vector seen(100, numbers(count));
  written.reserve(seen.size());
  for (numbers& into : seen) {
    keep_busy();
    const numbers& from = written.emplace_back(count, static_cast<cl_int>(written.size()));
    queue.enqueueWriteBuffer(data, CL_FALSE, 0, bytes, from.data());
    launch(queue, add, data, 1000);
    queue.enqueueReadBuffer(data, CL_FALSE, 0, bytes, into.data());
  }
  queue.finish();
  for (std::size_t round = 0; round < seen.size(); ++round)
    ASSERT_TRUE(seen[round] == numbers(count, static_cast<cl_int>(round) + 1000)) << round;
}

TEST_F(opencl_transfers, a_long_copy_keeps_its_place_between_two_kernels) {
  constexpr std::size_t count = 5'000'000;
  const cl::Buffer from = holding(numbers(count, 1));
  const cl::Buffer to = holding(numbers(count));
  launch(queue, add, from, 10);
  queue.enqueueCopyBuffer(from, to, 0, 0, count * sizeof(cl_int));
  launch(queue, add, from, 5);
  launch(queue, add, to, 100);
  EXPECT_TRUE(contents(to) == numbers(count, 111));
}

TEST_F(opencl_transfers, two_queues_that_are_joined_by_markers_and_barriers_keep_their_order) {
  const cl::CommandQueue side{context, device};
  const cl::Kernel combine =
      build("kernel void combine(global int* to, global int* from) { *to += *from; }", "combine");
  const cl::Buffer main_data = holding({0});
  const cl::Buffer side_data = holding({0});
  const auto add_to = [&](const cl::CommandQueue& on, const cl::Buffer& to, const cl::Buffer& from) {
    cl::Kernel code = combine;
    code.setArg(0, to);
    code.setArg(1, from);
    on.enqueueNDRangeKernel(code, cl::NullRange, 1);
  };
  const auto follow = [](const cl::CommandQueue& later, const cl::CommandQueue& earlier) {
    std::vector<cl::Event> marker(1);
    earlier.enqueueMarkerWithWaitList(nullptr, marker.data());
    later.enqueueBarrierWithWaitList(&marker);
  };
  numbers seen(300);
  for (cl_int& into : seen) {
    launch(queue, add, main_data, 1);
    follow(side, queue);
    side.enqueueFillBuffer(side_data, 0, 0, sizeof(cl_int));
    add_to(side, side_data, main_data);
    launch(side, add, side_data, 1000);
    keep_busy();
    follow(queue, side);
    read(side_data, into);
  }
  queue.finish();
  numbers expected(seen.size());
  std::iota(expected.begin(), expected.end(), 1001);
  EXPECT_EQ(seen, expected);
}

}  // namespace
}  // namespace clmux::test
