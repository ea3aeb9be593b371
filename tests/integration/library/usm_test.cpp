// Unified shared memory, and several devices in one program.

#include <unistd.h>

#include <nlohmann/json.hpp>

#include "tests/integration/library/fixture.hpp"

namespace clmux::test {
namespace {

class usm_memory : public library_test {
 protected:
  using owner = std::unique_ptr<word, std::function<void(word*)>>;

  owner allocate(const words& values, usm::alloc kind = usm::alloc::device) {
    owner array{malloc<word>(values.size(), q, kind), [this](word* pointer) { free(pointer, q); }};
    q.copy(values.data(), array.get(), values.size()).wait();
    return array;
  }

  words fetch(const word* array, std::size_t count, const event& after = {}) {
    words values(count);
    q.copy(array, values.data(), count, after).wait();
    return values;
  }
};

TEST_F(usm_memory, the_aspects_say_which_kinds_exist) {
  EXPECT_TRUE(target.has(aspect::usm_device_allocations));
  EXPECT_EQ(target.has(aspect::usm_host_allocations), shares_addresses());
  free(malloc_device<word>(1, q), q);
  const bool has_cuda = shared_daemon().status().at("workers").at(0).at("backend") == "cuda";
  EXPECT_EQ(in_place(), target.is_cpu() && !forced_discrete() && !has_cuda);
  EXPECT_EQ(shares_addresses(), in_place() || has_cuda);
  if (shares_addresses()) return;
  EXPECT_TRUE(throws(errc::feature_not_supported, [&] { malloc_host<word>(1, q); }));
  EXPECT_TRUE(throws(errc::feature_not_supported, [&] { malloc_shared<word>(1, q); }));
}

TEST_F(usm_memory, shortcuts_run_in_the_order_of_their_events) {
  const owner first = allocate(counting(8));
  const owner second = allocate(words(8));
  gate start;
  const event held = start.hold(q);
  const event set = q.memset(first.get() + 1, 0x01, 2 * sizeof(word), held);
  const event filled = q.fill(first.get() + 5, word{50}, 2, held);
  const event hinted = q.mem_advise(first.get(), 8, 0, q.prefetch(first.get(), 8, std::vector{set, filled}));
  const event copied = q.memcpy(second.get(), first.get(), 8 * sizeof(word), hinted);
  const event all = q.parallel_for(range{8}, copied, advance, second.get(), word{1});
  const event one = q.single_task(all, advance, second.get(), word{2});
  EXPECT_FALSE(hinted.wait_for(glance));
  start.open();
  EXPECT_EQ(fetch(second.get(), 8, one), (words{5, 0x03030304, 0x03030304, 10, 13, 151, 151, 22}));
}

TEST_F(usm_memory, ordinary_memory_is_read_and_written_when_the_command_runs) {
  words source{1, 2};
  words destination(4);
  const owner array = allocate({0, 0});
  gate start;
  const event up = q.copy(source.data(), array.get(), 2, start.hold(q));
  const event across = q.copy(source.data(), destination.data(), 2, up);
  q.fill(destination.data() + 2, word{9}, 2, across);
  source = {3, 4};
  start.open();
  q.wait();
  EXPECT_EQ(fetch(array.get(), 2), (words{3, 4}));
  EXPECT_EQ(destination, (words{3, 4, 9, 9}));
}

TEST_F(usm_memory, a_large_copy_makes_progress_while_the_program_does_something_else) {
  const words values = counting(5'000'003);
  const owner array = allocate(values);
  words back(values.size());
  std::promise<void> arrived;
  const event launched = q.parallel_for(range{values.size()}, advance, array.get(), word{1});
  on_host(q, [&] { arrived.set_value(); }, {q.copy(array.get(), back.data(), back.size(), launched)});
  arrived.get_future().wait();
  EXPECT_EQ(back, advanced(values, 1));
  q.wait();
}

TEST_F(usm_memory, the_host_and_kernels_both_reach_host_and_shared_allocations) {
  if (!shares_addresses()) GTEST_SKIP() << "the device has no host or shared allocations";
  for (const usm::alloc kind : {usm::alloc::host, usm::alloc::shared}) {
    const owner array = allocate({1, 2, 3}, kind);
    EXPECT_EQ(get_pointer_type(array.get(), q.get_context()), kind);
    array.get()[2] = 10;
    const event first = q.parallel_for(range{3}, advance, array.get(), word{1});
    const event between = on_host(q, [&] { array.get()[0] += 1; }, {first});
    q.parallel_for(range{3}, between, advance, array.get(), word{0}).wait();
    EXPECT_EQ(words(array.get(), array.get() + 3), (words{15, 21, 93}));
  }
}

TEST_F(usm_memory, a_vector_with_a_usm_allocator_grows_and_serves_kernels) {
  if (!shares_addresses()) GTEST_SKIP() << "the device has no shared allocations";
  std::vector<word, usm_allocator<word, usm::alloc::shared>> values{q};
  while (values.size() < 1000) values.push_back(static_cast<word>(values.size()));
  q.parallel_for(range{values.size()}, advance, values.data(), word{1}).wait();
  EXPECT_EQ(words(values.begin(), values.end()), advanced(counting(1000), 1));
}

TEST_F(usm_memory, a_pointer_offset_is_free_in_place_or_on_nvidia_and_must_be_aligned_elsewhere) {
  const std::size_t unit = aligned_words();
  words expected = counting(unit * 2);
  const owner array = allocate(expected);
  const auto advance_at = [&](std::size_t at) {
    q.single_task(advance, array.get() + at, word{1}).wait();
    expected[at] = expected[at] * 3 + 1;
  };
  advance_at(unit);
  if (shares_addresses() || target.get_info<info::device::vendor>().find("NVIDIA") == 0) {
    advance_at(1);
  } else {
    EXPECT_TRUE(throws(errc::kernel_argument, [&] { advance_at(1); }, {"advance", std::to_string(unit * 4)}));
  }
  EXPECT_EQ(fetch(array.get(), expected.size()), expected);
}

TEST_F(usm_memory, a_kernel_follows_stored_pointers_and_still_does_after_a_crash) {
  if (!shares_addresses()) GTEST_SKIP() << "the device does not share the host's addresses";
  const kernel follow = build_source(q.get_context(), "kernel void follow(ulong address) { ++*(global uint*)address; }")
                            .get_kernel("follow");
  const owner array = allocate({1, 2});
  q.single_task(follow, reinterpret_cast<std::uint64_t>(array.get() + 1)).wait();
  EXPECT_EQ(fetch(array.get(), 2), (words{1, 3}));

  const kernel step_back = build_source(q.get_context(), "kernel void step_back(global uint* end) { end[-1] *= 2; }")
                               .get_kernel("step_back");
  q.single_task(step_back, array.get() + 2).wait();

  q.single_task(follow, std::uint64_t{8}).wait();
  EXPECT_EQ(take_errors().size(), 1U);
  q.single_task(follow, reinterpret_cast<std::uint64_t>(array.get())).wait();
  EXPECT_EQ(fetch(array.get(), 2), (words{2, 6}));
}

TEST_F(usm_memory, pointers_know_their_kind_and_device_until_they_are_freed) {
  const context home = q.get_context();
  const word ordinary = 0;
  word* array = aligned_alloc_device<word>(4096, 10, q);
  ASSERT_NE(array, nullptr);
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(array) % 4096, 0U);
  EXPECT_EQ(get_pointer_type(array + 9, home), usm::alloc::device);
  EXPECT_TRUE(get_pointer_device(array + 9, home) == target);
  EXPECT_EQ(get_pointer_type(&ordinary, home), usm::alloc::unknown);
  EXPECT_TRUE(throws(errc::invalid, [&] { get_pointer_device(&ordinary, home); }));
  free(array, q);
  free(nullptr, q);
  EXPECT_EQ(get_pointer_type(array, home), usm::alloc::unknown);
  EXPECT_TRUE(throws(errc::kernel_argument, [&] { q.single_task(advance, array, word{1}); }));
}

TEST_F(usm_memory, nothing_and_too_much_are_null) {
  EXPECT_EQ(malloc_device<word>(0, q), nullptr);
  EXPECT_EQ(malloc_device<word>(std::size_t{1} << 46, q), nullptr);
  EXPECT_EQ(malloc_device<word>(SIZE_MAX / 4 + 2, q), nullptr) << "its size overflows";
  EXPECT_EQ(fetch(allocate({6}).get(), 1), words{6});
}

TEST_F(usm_memory, a_copy_or_fill_past_the_end_of_an_allocation_throws) {
  const owner array = allocate(counting(4));
  words other(8);
  EXPECT_TRUE(throws(errc::invalid, [&] { q.copy(other.data(), array.get(), 5); }));
  EXPECT_TRUE(throws(errc::invalid, [&] { q.copy(array.get() + 2, other.data(), 3); }));
  EXPECT_TRUE(throws(errc::invalid, [&] { q.fill(array.get() + 1, word{1}, 4); }));
  EXPECT_TRUE(throws(errc::invalid, [&] { q.memcpy(array.get(), nullptr, 4); }));
  EXPECT_EQ(fetch(array.get(), 4), counting(4));
}

TEST_F(usm_memory, freed_memory_lives_until_its_commands_end_and_then_leaves_the_daemon) {
  words result(100);
  owner array = allocate(counting(100));
  gate start;
  const event launched = q.parallel_for(range{100}, start.hold(q), advance, array.get(), word{1});
  q.copy(array.get(), result.data(), 100, launched);
  array.reset();
  array = allocate(words(100, 7));
  start.open();
  q.wait();
  EXPECT_EQ(result, advanced(counting(100), 1));
  EXPECT_EQ(fetch(array.get(), 100), words(100, 7));
  array.reset();
  EXPECT_TRUE(workers_become_empty());
}

TEST_F(usm_memory, a_kernel_that_did_not_run_spoils_its_allocations_until_they_are_overwritten) {
  const owner array = allocate({1, 2});
  const event failed = on_host(q, [] { throw std::runtime_error{"no input"}; });
  q.parallel_for(range{2}, failed, advance, array.get(), word{1}).wait();
  EXPECT_EQ(fetch(array.get(), 2), (words{0, 0}));
  EXPECT_TRUE(reported("no input", 1, 2));
  EXPECT_EQ(fetch(array.get(), 2, q.fill(array.get(), word{5}, 2)), (words{5, 5}));
}

class two_devices : public library_test {
 protected:
  void SetUp() override {
    if (device::get_devices().size() < 2) GTEST_SKIP() << "there is only one device";
  }

  void TearDown() override { second.wait_and_throw(); }

  queue second{device::get_devices().back(), errors.collector()};
  kernel advance_on_second = common_kernel(second, "advance");
};

TEST_F(two_devices, a_buffer_goes_back_and_forth_with_one_session_on_each) {
  EXPECT_TRUE(second.get_device() != target);
  words values = counting(5000);
  words expected = values;
  {
    buffer data{values};
    for (word term = 0; term < 20; ++term) {
      term % 2 == 0 ? launch(q, advance, data, term) : launch(second, advance_on_second, data, term);
      expected = advanced(expected, term);
    }
  }
  EXPECT_EQ(values, expected);
  EXPECT_EQ(session_count(::getpid()), 2U);
  EXPECT_TRUE(workers_become_empty());
}

TEST_F(two_devices, a_command_waits_for_an_event_of_the_other_and_fails_with_it) {
  buffer<word> here = buffer_of({1});
  buffer<word> there = buffer_of({2});
  gate start;
  const event first = launch(q, advance, here, word{1}, {start.hold(q)});
  const event dependent = launch(second, advance_on_second, there, word{1}, {first});
  EXPECT_FALSE(dependent.wait_for(glance));
  start.open();
  EXPECT_EQ(contents(there), words{7});
  EXPECT_TRUE(is_complete(first));

  fail_writing(here, "over here");
  launch(second, advance_on_second, there, word{1}, {launch(q, advance, here, word{1})}).wait_and_throw();
  EXPECT_TRUE(reported("over here", 1, 2));
}

TEST_F(two_devices, a_kernel_or_an_allocation_of_one_is_refused_by_the_other) {
  buffer<word> data{1};
  word* array = malloc_device<word>(1, q);
  EXPECT_THROW(launch(second, advance, data, word{1}), exception);
  EXPECT_TRUE(throws(errc::kernel_argument, [&] { second.single_task(advance_on_second, array, word{1}); }));
  EXPECT_TRUE(throws(errc::invalid, [&] { const queue mismatched{q.get_context(), second.get_device()}; }));
  EXPECT_TRUE(throws(errc::feature_not_supported, [] { const context both{device::get_devices()}; }));
  free(array, q);
}

}  // namespace
}  // namespace clmux::test
