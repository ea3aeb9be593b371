#include <unistd.h>

#include <algorithm>

#include "tests/integration/fpga/fixture.hpp"

namespace clmux::test {
namespace {

/// How long a test watches for what must not happen. No correct daemon can fail for want of time here.
constexpr duration glance = 100ms;

void expect_right(process& client) {
  EXPECT_EQ(client.read_line(deadline), "right") << client.errors();
  EXPECT_EQ(client.wait(deadline), 0);
}

class native_queues : public on_board, public testing::WithParamInterface<bool> {};

TEST_P(native_queues, q_ten_thousand_queues_share_a_bounded_pool_that_is_all_released) {
  constexpr std::size_t lanes = 5;
  start("[[device]]\nlanes = " + std::to_string(lanes), {.out_of_order_queues = GetParam()});
  std::vector<process> clients;
  clients.reserve(4);
  while (clients.size() < 4) clients.push_back(start_client({"churn 2500"}));
  for (int victims = 0; victims < 3; ++victims) {
    process victim = start_client({"churn 100000"});
    ASSERT_EQ(victim.read_line(deadline), "under way");
    victim.signal(SIGKILL);
    EXPECT_EQ(victim.wait(deadline), 128 + SIGKILL);
  }
  for (process& client : clients) {
    ASSERT_EQ(client.read_line(deadline), "under way");
    expect_right(client);
  }
  await_worker("events", 0);
  await_worker("buffers", 0);
  ASSERT_EQ(server->stop(), 0);

  const board_journal journal = seen();
  EXPECT_GE(journal.launches.size(), 20'000U);
  EXPECT_LE(journal.peak_live_queues, lanes);
  EXPECT_LE(journal.queues.size(), lanes);
  EXPECT_EQ(journal.queues_released, journal.queues.size());
  EXPECT_EQ(journal.contexts.size(), 1U);
}

INSTANTIATE_TEST_SUITE_P(, native_queues, testing::Bool(), [](const testing::TestParamInfo<bool>& run) {
  return run.param ? "with_out_of_order_queues" : "without_out_of_order_queues";
});

using images = on_board;

TEST_F(images, a_board_takes_its_own_binaries_and_says_why_it_refuses_the_rest) {
  start();
  const context owner = q.get_context();
  EXPECT_TRUE(q.get_device().is_accelerator());
  EXPECT_TRUE(throws(errc::build, [&] { load_binary(owner, std::string{"not an image"}); }));
  EXPECT_TRUE(throws(errc::build, [&] { load_binary(owner, std::string{}); }));
  EXPECT_TRUE(throws(errc::feature_not_supported, [&] { build_source(owner, "kernel void k() {}"); }, {"load_binary"}));
  device_words data{q, 4};
  q.parallel_for(range{4}, get("add"), data.get(), 3).wait();
  EXPECT_EQ(data.read(), std::vector<int>(4, 3));
}

TEST_F(images, an_image_larger_than_a_message_arrives_whole) {
  start();
  const std::string padding = "/*" + std::string(5U << 20U, '.') + "*/";
  const std::string image = simulated_board::image(padding + "kernel void last(global int* data) { *data = 42; }");
  device_words data{q, 1};
  q.single_task(load_binary(q.get_context(), image).get_kernel("last"), data.get()).wait();
  EXPECT_EQ(data.read(), std::vector{42});
}

TEST_F(images, clients_with_different_labels_share_the_boards_one_context) {
  start();
  process first = start_client({"launch_on_cue 0 3"}, {{"CLMUX_DOMAIN", "first"}});
  process second = start_client({"launch_on_cue 0 3"}, {{"CLMUX_DOMAIN", "second"}});
  for (process* client : {&first, &second}) ASSERT_EQ(client->read_line(deadline), "ready");
  for (process* client : {&first, &second}) client->write("\n");
  for (process* client : {&first, &second}) expect_right(*client);
  EXPECT_EQ(seen().contexts.size(), 1U);
}

TEST_F(images, f9_another_image_waits_until_the_running_work_has_ended) {
  start();
  device_words open{q, 1};
  device_words sum{q, 1};
  const event held = q.single_task(get("hold"), open.get());
  await_launches("hold", 1);
  const event pending = q.single_task(held, get("add"), sum.get(), 7);

  process other = start_client({"launch 1 1"});
  ASSERT_EQ(other.read_line(deadline), "submitted");
  await_session(other.pid(), "pending", 1);
  EXPECT_FALSE(held.wait_for(glance));
  EXPECT_EQ(seen().launches, texts{"hold"});

  q.fill(open.get(), 1, 1);
  ASSERT_TRUE(pending.wait_for(deadline));
  EXPECT_EQ(sum.read(), std::vector{7});
  expect_right(other);
  EXPECT_EQ(std::ranges::count(seen().reprogrammings, "add_variant"), 1);
}

TEST_F(images, two_clients_with_different_images_reprogram_far_less_often_than_they_launch) {
  start({}, {.reprogramming_time = 20ms});
  process first = start_client({"launch_on_cue 0 300"});
  process second = start_client({"launch_on_cue 1 300"});
  for (process* client : {&first, &second}) ASSERT_EQ(client->read_line(deadline), "ready");
  for (process* client : {&first, &second}) client->write("\n");
  for (process* client : {&first, &second}) expect_right(*client);
  EXPECT_EQ(seen().launches.size(), 600U);
  EXPECT_GE(seen().reprogrammings.size(), 1U);
  EXPECT_LE(seen().reprogrammings.size(), 60U);
}

/// The parameter is the kernel that fails. The board's driver would run whatever was enqueued behind it.
class failures : public on_board, public testing::WithParamInterface<const char*> {
 protected:
  void expect_cause_and_dependants(const queue& from, std::size_t dependants) {
    const std::vector<exception> errors = take_errors(from);
    EXPECT_EQ(errors.size(), dependants + 1);
    std::size_t skipped = 0;
    for (const exception& error : errors) {
      const bool is_dependant = error.code() == errc::dependency_failed;
      skipped += is_dependant ? 1 : 0;
      EXPECT_TRUE(is_error(error, is_dependant ? errc::dependency_failed : errc::runtime, {GetParam()}));
    }
    EXPECT_EQ(skipped, dependants);
  }
};

TEST_P(failures, g3_dependants_never_reach_the_driver_and_name_the_first_cause) {
  start();
  device_words open{q, 1};
  device_words first{q, 1};
  device_words second{q, 1};
  device_words independent{q, 1};
  // The gate makes sure that the worker has the dependants before it knows of the failure.
  const event gate = q.single_task(get("hold"), open.get());
  const event cause = q.single_task(gate, get(GetParam()), first.get(), 1);
  const event before = q.single_task(cause, get("add"), second.get(), 1);
  const event further = q.single_task(before, get("add"), second.get(), 1);
  await_session(::getpid(), "pending", 4);
  ASSERT_TRUE(q.single_task(get("put"), independent.get(), 0).wait_for(deadline));
  q.fill(open.get(), 1, 1);
  ASSERT_TRUE(further.wait_for(deadline));
  q.single_task(cause, get("add"), second.get(), 1);

  expect_cause_and_dependants(q, 3);
  EXPECT_EQ(independent.read(), std::vector{1});
  EXPECT_EQ(launches_of("add"), 0U);
}

TEST_P(failures, g3_a_failed_writer_spoils_its_buffer_until_it_is_overwritten) {
  start();
  buffer<int> data{range{1}};
  add(q, get(GetParam()), data, 1);
  add(q, get("add"), data, 1);
  EXPECT_TRUE(throws(errc::dependency_failed, [&] { contents(data); }, {GetParam()}));
  expect_cause_and_dependants(q, 1);
  EXPECT_EQ(launches_of("add"), 0U);

  q.submit([&](handler& h) { h.fill(accessor{data, h, write_only, no_init}, 5); });
  add(q, get("add"), data, 1);
  EXPECT_EQ(contents(data), std::vector{6});
}

TEST_P(failures, g3_failure_follows_usm_on_an_in_order_queue_and_spares_other_allocations) {
  start();
  queue ordered = make_queue(property::queue::in_order{});
  device_words spoiled{q, 1};
  device_words spared{q, 1};
  int copied = -1;
  ordered.single_task(get(GetParam()), spoiled.get(), 1);
  ordered.single_task(get("add"), spoiled.get(), 1);
  ordered.copy(spoiled.get(), &copied, 1);
  ordered.single_task(get("put"), spared.get(), 0);
  expect_cause_and_dependants(ordered, 2);
  EXPECT_EQ(copied, -1);
  EXPECT_EQ(spared.read(), std::vector{1});
  EXPECT_EQ(seen().launches, texts{"put"});
}

INSTANTIATE_TEST_SUITE_P(, failures, testing::Values("fail_late", "refuse_early"),
                         [](const testing::TestParamInfo<const char*>& run) { return run.param; });

using leases = on_board;

TEST_F(leases, f10_three_kernels_that_can_only_end_together_all_run) {
  start("[[device]]\nlanes = 4");
  // The board has no channels. A buffer that all three claim only to read stands in for one, and makes no edges.
  const std::vector<int> zero{0};
  buffer<int> arrived{zero.begin(), zero.end()};
  std::vector<buffer<int>> met{buffer<int>{range{1}}, buffer<int>{range{1}}, buffer<int>{range{1}}};
  const kernel meet = get("meet");
  const board_lease lease{q};
  for (buffer<int>& own : met) {
    q.submit([&](handler& h) {
      h.set_args(accessor{arrived, h, read_only}, 3, accessor{own, h, write_only, no_init});
      h.single_task(meet);
    });
  }
  ASSERT_TRUE(q.wait_for(deadline));
  for (buffer<int>& own : met) EXPECT_EQ(contents(own), std::vector{3});
}

TEST_F(leases, f10_they_also_run_together_on_one_usm_allocation_after_the_lease_object_has_gone) {
  start("[[device]]\nlanes = 4");
  const std::size_t stride = q.get_device().get_info<info::device::mem_base_addr_align>() / 8 / sizeof(int);
  device_words all{q, 4 * stride};
  {
    const board_lease lease{q};
    for (std::size_t party = 1; party <= 3; ++party)
      q.single_task(get("meet"), all.get(), 3, all.get() + party * stride);
  }
  ASSERT_TRUE(q.wait_for(deadline));
  const std::vector<int> words = all.read();
  for (std::size_t party = 0; party <= 3; ++party) EXPECT_EQ(words[party * stride], 3);
  await_session(::getpid(), "holds_lease", 0);
}

TEST_F(leases, f10_with_too_few_lanes_a_kernel_fails_with_the_reason) {
  start("[[device]]\nlanes = 3");
  device_words arrived{q, 1};
  device_words met{q, 1};
  const board_lease lease{q};
  for (int party = 0; party < 2; ++party) q.single_task(get("meet"), arrived.get(), 3, met.get());
  await_launches("meet", 2);
  EXPECT_TRUE(q.single_task(get("meet"), arrived.get(), 3, met.get()).wait_for(deadline));
  // Through the lane that is kept for transfers.
  q.fill(arrived.get(), 3, 1);
  const std::vector<exception> errors = take_errors(q);
  ASSERT_EQ(errors.size(), 1U);
  EXPECT_TRUE(is_error(errors[0], errc::limit_exceeded, {"meet", "lanes"}));
  EXPECT_EQ(launches_of("meet"), 2U);
}

TEST_F(leases, kernels_submitted_after_the_lease_object_has_gone_wait_for_a_lane) {
  start("[[device]]\nlanes = 2");
  device_words open{q, 1};
  device_words marks{q, 8};
  {
    const board_lease lease{q};
    q.single_task(get("hold"), open.get());
  }
  for (int index = 0; index < 8; ++index) q.single_task(get("put"), marks.get(), index);
  q.fill(open.get(), 1, 1);
  EXPECT_EQ(take_errors(q).size(), 0U);
  EXPECT_EQ(marks.read(), (std::vector{1, 2, 3, 4, 5, 6, 7, 8}));
}

TEST_F(leases, a_copy_that_waits_for_one_of_two_joined_kernels_does_not_hold_the_other_back) {
  start();
  const std::size_t stride = q.get_device().get_info<info::device::mem_base_addr_align>() / 8 / sizeof(int);
  device_words all{q, 3 * stride};
  const int late = 9;
  const board_lease lease{q};
  const event first = q.single_task(get("meet"), all.get(), 2, all.get() + stride);
  q.copy(&late, all.get() + 1, 1, first);
  q.single_task(get("meet"), all.get(), 2, all.get() + 2 * stride);
  ASSERT_TRUE(q.wait_for(deadline));
  const std::vector<int> words = all.read();
  EXPECT_EQ((std::vector{words[0], words[1], words[stride], words[2 * stride]}), (std::vector{2, late, 2, 2}));
}

TEST_F(leases, another_clients_kernel_waits_until_the_lease_ends) {
  start();
  device_words sum{q, 1};
  std::optional<board_lease> lease{q};
  await_session(::getpid(), "holds_lease", 1);
  process other = start_client({"launch 0 1"});
  ASSERT_EQ(other.read_line(deadline), "submitted");
  await_session(other.pid(), "pending", 1);
  ASSERT_TRUE(q.single_task(get("add"), sum.get(), 1).wait_for(deadline));
  EXPECT_FALSE(eventually([&] { return launches_of("add_variant") != 0; }, glance));
  lease.reset();
  expect_right(other);
  EXPECT_EQ(seen().launches, (texts{"add", "add_variant"}));
}

TEST_F(leases, lease_time_runs_only_while_another_waits_and_then_the_holders_kernels_fail) {
  start("[limits]\nlease_time = \"100 ms\"");
  device_words sum{q, 1};
  std::optional<board_lease> lease{q};
  for (const auto end = std::chrono::steady_clock::now() + 400ms; std::chrono::steady_clock::now() < end;) {
    q.single_task(get("put"), sum.get(), 0);
    ASSERT_EQ(take_errors(q).size(), 0U);
  }
  await_session(::getpid(), "holds_lease", 1);

  process other = start_client({"launch 0 1"});
  ASSERT_EQ(other.read_line(deadline), "submitted");
  expect_right(other);
  q.single_task(get("add"), sum.get(), 1);
  const std::vector<exception> errors = take_errors(q);
  ASSERT_EQ(errors.size(), 1U);
  EXPECT_TRUE(is_error(errors[0], errc::limit_exceeded, {"lease_time"}));
  EXPECT_EQ(launches_of("add"), 0U);

  lease.reset();
  lease.emplace(q);
  device_words fresh{q, 1};
  q.single_task(get("add"), fresh.get(), 2).wait();
  EXPECT_EQ(fresh.read(), std::vector{2});
}

TEST_F(leases, a_killed_holder_frees_the_board) {
  start("[limits]\nlease_time = \"1 h\"");
  process holder = start_client({"lease", "pause"});
  ASSERT_EQ(holder.read_line(deadline), "leased");
  process waiter = start_client({"launch 0 1"});
  ASSERT_EQ(waiter.read_line(deadline), "submitted");
  await_session(waiter.pid(), "pending", 1);
  EXPECT_EQ(seen().launches, texts{});
  holder.signal(SIGKILL);
  expect_right(waiter);
  EXPECT_EQ(seen().contexts.size(), 1U);
}

TEST_F(leases, if_a_killed_holders_kernel_never_ends_the_worker_gives_up_and_a_new_one_serves) {
  start("[limits]\nlease_time = \"100 ms\"");
  process holder = start_client({"lease", "hold_for_ever"});
  await_launches("hold", 1);
  holder.signal(SIGKILL);
  process waiter = start_client({"launch 0 1"});
  ASSERT_EQ(waiter.read_line(deadline), "submitted");
  expect_right(waiter);
  EXPECT_EQ(seen().launches, (texts{"hold", "add_variant"}));
  EXPECT_EQ(seen().contexts.size(), 2U);
}

}  // namespace
}  // namespace clmux::test
