// The order of commands, how failure travels, and many threads at once.

#include <atomic>
#include <latch>

#include "tests/integration/library/fixture.hpp"

namespace clmux::test {
namespace {

using graphs = library_test;
using failures = library_test;
using threads = library_test;

std::function<void()> thrower(const std::string& cause) {
  return [cause] { throw std::runtime_error{cause}; };
}

TEST_F(graphs, g1_submit_returns_while_a_host_task_waits_for_a_mutex_that_the_caller_holds) {
  buffer<word> data = buffer_of({1});
  std::mutex mutex;
  std::promise<void> entered;
  {
    const std::lock_guard held{mutex};
    const event task = on_host(q, [&] {
      entered.set_value();
      const std::lock_guard lock{mutex};
    });
    entered.get_future().wait();
    EXPECT_FALSE(launch(q, advance, data, word{1}, {task}).wait_for(glance));
  }
  EXPECT_EQ(contents(data), words{4});
}

TEST_F(graphs, g1_user_code_may_call_the_library_from_wherever_the_library_calls_it) {
  buffer<word> data = buffer_of({1});
  queue other = make_queue();
  const auto step = [&](word term) { launch(other, advance, data, term).wait(); };
  on_host(q, [&] { step(1); }).wait();
  q.submit([&](handler& /*group*/) { step(2); }).wait();
  queue handling{target, [&](const exception_list& /*errors*/) { step(3); }};
  on_host(handling, thrower("to be handled")).wait_and_throw();
  std::promise<void> destroyed;
  on_host(q, [last = std::shared_ptr<void>{nullptr, [&](void*) { step(4), destroyed.set_value(); }}] {});
  destroyed.get_future().wait();
  EXPECT_EQ(contents(data), advanced(advanced(advanced(advanced({1}, 1), 2), 3), 4));
}

TEST_F(graphs, g2_a_kernel_completes_when_its_status_is_only_polled) {
  buffer<word> data = buffer_of({1});
  const event command = launch(q, spin, data, std::uint64_t{100'000});
  EXPECT_TRUE(eventually([&] { return is_complete(command); }));
  EXPECT_EQ(contents(data), words{spun(1, 100'000)});
}

TEST_F(graphs, g4_a_very_long_chain_whose_events_are_dropped_at_once_runs_in_order) {
  buffer<word> data = buffer_of({1});
  word expected = 1;
  {
    gate start;
    event last = start.hold(q);
    for (word term = 0; term < 50'000; ++term) {
      last = launch(q, advance, data, term, {last});
      expected = expected * 3 + term;
    }
  }
  EXPECT_EQ(contents(data), words{expected});
}

TEST_F(graphs, g4_a_very_long_chain_whose_first_command_fails_reports_each_link) {
  constexpr std::size_t links = 100'000;
  buffer<word> data = buffer_of({1});
  {
    gate start;
    event last = on_host(q, thrower("the first link"), {start.hold(q)});
    for (std::size_t link = 0; link < links; ++link) {
      last = link % 2 == 0 ? launch(q, advance, data, word{1}, {last}) : on_host(q, thrower("it ran"), {last});
    }
  }
  EXPECT_TRUE(reported("the first link", 1, links));
}

TEST_F(graphs, g4b_an_independent_kernel_passes_a_hundred_thousand_commands_behind_a_host_accessor) {
  buffer<word> blocked = buffer_of({0});
  buffer<word> unrelated = buffer_of({1});
  word expected = 5;
  {
    const host_accessor held{blocked};
    for (word term = 0; term < 100'000; ++term) {
      launch(q, advance, blocked, term);
      expected = expected * 3 + term;
    }
    launch(q, advance, unrelated, word{1}).wait();
    EXPECT_EQ(contents(unrelated), words{4});
    held[0] = 5;
  }
  EXPECT_EQ(contents(blocked), words{expected});
}

TEST_F(graphs, g6_commands_with_nothing_to_do_still_pass_the_order_on) {
  buffer<word> data = buffer_of({1});
  buffer<word> empty{0};
  word* array = malloc_device<word>(1, q);
  const word unread = 0;
  const std::function<void(handler&)> idlers[] = {[&](handler& group) {
                                                    group.fill(accessor{empty, group}, word{1});
                                                  },
                                                  [&](handler& group) {
                                                    group.copy(&unread, accessor{empty, group});
                                                  },
                                                  [&](handler& group) { group.memcpy(array, &unread, 0); },
                                                  [&](handler& group) {
                                                    group.set_args(accessor{empty, group}, word{1});
                                                    group.parallel_for(range{0}, advance);
                                                  },
                                                  [&](handler& group) {
                                                    group.set_args(accessor{data, group}, word{1});
                                                    group.parallel_for(nd_range<2>{{4, 0}, {2, 1}}, advance);
                                                  },
                                                  [](handler& /*group*/) {}};
  for (const auto& idle : idlers) {
    gate start;
    const event first = start.hold(q);
    const event middle = q.submit([&](handler& group) { group.depends_on(first), idle(group); });
    bool ordered = false;
    const event last = on_host(q, [&] { ordered = is_complete(first); }, {middle});
    EXPECT_FALSE(last.wait_for(glance)) << "case " << &idle - idlers;
    start.open();
    last.wait();
    EXPECT_TRUE(ordered);
  }
  EXPECT_EQ(contents(data), words{1});
  EXPECT_TRUE(contents(empty).empty());
  free(array, q);
}

TEST_F(graphs, g6_an_empty_kernel_orders_two_kernels_that_are_already_with_the_worker) {
  word* value = malloc_device<word>(1, q);
  const std::uint64_t rounds = rounds_for(50ms);
  const event slow = q.single_task(q.fill(value, word{1}, 1), spin, value, rounds);
  const event nothing = q.memcpy(value, value, 0, q.parallel_for(range{0}, slow, advance, value, word{1}));
  word result = 0;
  q.copy(value, &result, 1, q.single_task(nothing, advance, value, word{2})).wait();
  EXPECT_EQ(result, spun(1, rounds) * 3 + 2);
  free(value, q);
}

TEST_F(graphs, g10_a_buffer_released_under_a_slow_kernel_lives_until_the_kernel_ends) {
  const std::uint64_t rounds = rounds_for(200ms);
  {
    buffer<word> result{1};
    {
      buffer<word> doomed = buffer_of({7});
      launch(q, spin, doomed, rounds);
      launch_add(q, add, doomed, doomed, result);
    }
    // These would take its place, were it free.
    std::vector<buffer<word>> successors;
    for (word number = 0; number < 50; ++number) launch(q, advance, successors.emplace_back(buffer_of({1})), number);
    EXPECT_EQ(contents(result), words{spun(7, rounds) * 2});
    for (word number = 0; number < 50; ++number) EXPECT_EQ(contents(successors[number]), words{3 + number});
  }
  EXPECT_TRUE(workers_become_empty());
}

TEST_F(graphs, an_in_order_queue_orders_every_kind_of_command_and_the_default_one_does_not) {
  queue ordered = make_queue(property::queue::in_order{});
  EXPECT_TRUE(ordered.is_in_order() && !q.is_in_order());
  word* value = malloc_device<word>(1, q);
  word staged = 0;
  buffer<word> unrelated = buffer_of({1});
  gate start;
  start.hold(q);
  start.hold(ordered);
  on_host(ordered, [&] { staged = 2; });
  ordered.copy(&staged, value, 1);
  const event launched = ordered.single_task(advance, value, word{1});
  ordered.copy(value, &staged, 1);
  on_host(ordered, [&] { staged *= 10; });
  launch(q, advance, unrelated, word{1}).wait();
  EXPECT_FALSE(launched.wait_for(glance));
  start.open();
  ordered.wait();
  EXPECT_EQ(staged, 70U);
  free(value, q);
}

TEST_F(graphs, host_tasks_that_wait_for_each_other_all_run_at_once) {
  std::latch meeting{40};
  for (int task = 0; task < 40; ++task) on_host(q, [&] { meeting.arrive_and_wait(); });
  EXPECT_TRUE(q.wait_for(patience));
}

TEST_F(failures, g3_dependants_submitted_before_and_after_a_failure_name_it_and_never_run) {
  std::atomic<int> ran = 0;
  buffer<word> independent = buffer_of({1});
  buffer<word> dependent = buffer_of({1});
  gate start;
  const event failing = on_host(q, thrower("disk on fire"), {start.hold(q)});
  const event before = on_host(q, [&] { ++ran; }, {failing});
  const event indirect = launch(q, advance, dependent, word{1}, {before});
  launch(q, advance, independent, word{1}).wait();
  start.open();
  event::wait({failing, before, indirect});
  EXPECT_TRUE(reported("disk on fire", 1, 2));

  const event after = on_host(q, [&] { ++ran; }, {failing});
  after.wait();
  EXPECT_TRUE(is_complete(after));
  EXPECT_TRUE(reported("disk on fire", 0, 1));
  EXPECT_EQ(ran, 0);
  EXPECT_EQ(contents(independent), words{4});
}

TEST_F(failures, reach_the_readers_of_what_was_to_be_written_until_it_is_overwritten) {
  const words fresh{3, 3};
  buffer<word> ones = buffer_of({1, 1});
  buffer<word> twos = buffer_of({2, 2});
  const std::function<void(buffer<word>&)> overwriters[] = {
      [&](auto& data) { launch_add(q, add, ones, twos, data); },
      [&](auto& data) {
        q.fill(accessor{data, write_only}, word{3});
      },
      [&](auto& data) {
        q.copy(fresh.data(), accessor{data, write_only});
      },
      [&](auto& data) {
        std::fill_n(host_accessor{data, write_only, no_init}.begin(), 2, 3);
      }};
  for (const auto& overwrite : overwriters) {
    buffer<word> data = buffer_of({1, 2});
    buffer<word> derived{2};
    fail_writing(data, "torn");
    launch_add(q, add, data, ones, derived);
    q.submit([&](handler& group) { group.host_task([view = accessor{data, group, write_only_host_task}] {}); });
    EXPECT_TRUE(throws(errc::dependency_failed, [&] { contents(data); }, {"torn"}));
    EXPECT_TRUE(throws(errc::dependency_failed, [&] { contents(derived); }, {"torn"}));
    EXPECT_TRUE(reported("torn", 1, 2));
    overwrite(data);
    EXPECT_EQ(contents(data), fresh) << "case " << &overwrite - overwriters;
  }
}

TEST_F(failures, spoil_only_the_bytes_of_the_failed_writer) {
  const std::size_t unit = aligned_words();
  buffer<word> data = buffer_of(words(unit * 2, 1));
  buffer<word> spoilt{data, id{0}, range{unit}};
  buffer<word> sound{data, id{unit}, range{unit}};
  fail_writing(spoilt, "half");
  launch(q, advance, sound, word{1});
  EXPECT_EQ(contents(sound), words(unit, 4));
  q.fill(accessor{data, range{unit - 1}, write_only}, word{4});
  EXPECT_TRUE(throws(errc::dependency_failed, [&] { contents(data); })) << "one word is still spoilt";
  q.fill(accessor{data, range{1}, id{unit - 1}, write_only}, word{4});
  EXPECT_EQ(contents(data), words(unit * 2, 4));
  EXPECT_TRUE(reported("half", 1, 0));
}

TEST_F(failures, do_not_pass_along_edges_that_only_order) {
  buffer<word> data = buffer_of({1});
  queue ordered = make_queue(property::queue::in_order{});
  on_host(ordered, thrower("harmless"));
  launch(ordered, advance, data, word{1});
  q.submit([&](handler& group) {
    group.host_task([view = accessor{data, group, read_only_host_task}] { thrower("harmless")(); });
  });
  launch(q, advance, data, word{2});
  EXPECT_EQ(contents(data), words{14});
  ordered.wait_and_throw();
  EXPECT_TRUE(reported("harmless", 2, 0));
}

TEST_F(failures, a_command_that_will_not_run_still_ends_after_all_its_predecessors) {
  const event failed = on_host(q, thrower("early"));
  failed.wait();
  gate start;
  EXPECT_FALSE(on_host(q, [] {}, {failed, start.hold(q)}).wait_for(glance));
  start.open();
  EXPECT_TRUE(reported("early", 1, 1));
}

TEST_F(failures, name_the_first_cause_by_the_name_of_its_command_and_not_at_ever_greater_length) {
  event last = q.submit([](handler& group) {
    group.set_name("load the {} weights %s");
    group.host_task(thrower("no such file"));
  });
  for (int link = 0; link < 100; ++link) last = on_host(q, [] {}, {last});
  const std::vector<error> all = take_errors();
  ASSERT_EQ(all.size(), 101U);
  EXPECT_TRUE(mentions(all.back().text, {"load the {} weights %s", "no such file"}));
  EXPECT_EQ(all.back().text.size(), all[2].text.size());
}

TEST_F(failures, are_delivered_once_and_only_when_asked_for_or_when_the_queue_goes) {
  const event failed = on_host(q, thrower("once"));
  failed.wait();
  q.wait();
  EXPECT_TRUE(errors.take().empty());
  failed.wait_and_throw();
  EXPECT_EQ(errors.take().size(), 1U);
  event::wait_and_throw({failed});
  EXPECT_TRUE(take_errors().empty());
  {
    queue brief = make_queue();
    on_host(brief, thrower("at the end")).wait();
  }
  EXPECT_TRUE(reported("at the end", 1, 0));
}

TEST_F(failures, go_to_the_handler_of_the_queue_else_to_that_of_the_context) {
  error_log of_context;
  const context owner{target, of_context.collector()};
  queue with_handler{owner, target, errors.collector()};
  queue without{owner, target};
  on_host(with_handler, thrower("the queue's")).wait_and_throw();
  on_host(without, thrower("the context's")).wait_and_throw();
  EXPECT_TRUE(reported("the queue's", 1, 0));
  const std::vector<error> rest = of_context.take();
  ASSERT_EQ(rest.size(), 1U);
  EXPECT_EQ(rest[0].text, "the context's");
}

TEST_F(failures, a_handler_may_rethrow_whatever_a_host_task_threw) {
  queue strict{target, [](const exception_list& all) { std::rethrow_exception(*all.begin()); }};
  on_host(strict, [] { throw 42; });
  EXPECT_THROW(strict.wait_and_throw(), int);
  EXPECT_NO_THROW(strict.wait_and_throw());
}

TEST_F(threads, g9_host_accessors_and_submissions_on_one_buffer_lose_no_update) {
  constexpr word rounds = 300;
  buffer<word> counters = buffer_of(words(64));
  buffer<word> ones = buffer_of(words(64, 1));
  run_in_threads(8, [&](std::size_t thread) {
    for (word round = 0; round < rounds; ++round) {
      if (thread < 3) {
        for (word& counter : host_accessor{counters}) ++counter;
      } else if (thread < 6) {
        q.submit([&](handler& group) {
          const accessor both{counters, group};
          group.set_args(both, accessor{ones, group, read_only}, both);
          group.parallel_for(range{64}, add);
        });
      } else {
        const words seen = contents(counters);
        ASSERT_EQ(seen, words(64, seen[0]));
      }
    }
  });
  EXPECT_EQ(contents(counters), words(64, 6 * rounds));
}

TEST_F(threads, many_build_allocate_submit_and_wait_at_once_on_shared_and_private_queues) {
  queue ordered = make_queue(property::queue::in_order{});
  run_in_threads(16, [&](std::size_t thread) {
    queue queues[] = {q, ordered, queue{errors.collector()}};
    const kernel own = common_kernel(queues[2], "advance");
    for (word round = 0; round < 30; ++round) {
      words values = counting(100 + thread, static_cast<word>(thread) << 20);
      words expected = values;
      {
        buffer data{values};
        for (word term = 0; term < 9; ++term) {
          const event command = launch(queues[term % 3], own, data, term);
          if (term == thread) command.wait();
          expected = advanced(expected, term);
        }
        if (round % 10 == 0) q.wait();
      }
      ASSERT_EQ(values, expected);
    }
  });
  EXPECT_TRUE(workers_become_empty());
}

TEST_F(threads, all_that_wait_for_one_event_wake) {
  buffer<word> data = buffer_of({1});
  gate start;
  const event command = launch(q, spin, data, rounds_for(30ms), {start.hold(q)});
  run_in_threads(9, [&](std::size_t thread) {
    if (thread == 8) start.open();
    thread % 2 == 0 ? command.wait() : q.wait();
    EXPECT_TRUE(is_complete(command));
  });
}

}  // namespace
}  // namespace clmux::test
