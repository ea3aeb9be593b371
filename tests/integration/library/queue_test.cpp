// What queues and events tell: emptiness, status, time-outs and profiles.

#include <unistd.h>

#include <thread>

#include "tests/integration/library/fixture.hpp"

namespace clmux::test {
namespace {

using queues = library_test;

TEST_F(queues, e_a_queue_is_not_empty_while_a_host_task_runs) {
  EXPECT_TRUE(q.khr_empty());
  gate start;
  start.hold(q);
  EXPECT_FALSE(q.khr_empty());
  EXPECT_TRUE(make_queue().khr_empty());
  start.open();
  EXPECT_TRUE(eventually([&] { return q.khr_empty(); }));
}

TEST_F(queues, e_a_queue_is_not_empty_while_a_command_has_yet_to_be_sent) {
  buffer<word> data = buffer_of({1});
  buffer<word> unrelated = buffer_of({1});
  word result = 0;
  {
    const host_accessor held{data};
    launch(q, advance, data, word{1});
    q.copy(accessor{data, read_only}, &result);
    launch(q, advance, unrelated, word{1}).wait();
    q.khr_flush();
    EXPECT_FALSE(q.khr_empty()) << "though its last command has ended";
  }
  EXPECT_TRUE(eventually([&] { return q.khr_empty(); }));
  EXPECT_EQ(result, 4U);
}

TEST_F(queues, e_at_the_instant_that_a_queue_turns_empty_its_results_are_there) {
  buffer<word> data = buffer_of({1});
  word expected = 1;
  for (word term = 0; term < 300; ++term) {
    word result = 0;
    const event launched = launch(q, advance, data, term);
    if (term % 2 == 0) q.copy(accessor{data, read_only}, &result);
    while (!q.khr_empty()) std::this_thread::yield();
    expected = expected * 3 + term;
    EXPECT_EQ(result, term % 2 == 0 ? expected : 0);
    EXPECT_TRUE(is_complete(launched));
    q.wait();
  }
}

TEST_F(queues, e_asking_whether_a_queue_is_empty_needs_no_answer_from_the_worker) {
  buffer<word> data = buffer_of({1});
  launch(q, advance, data, word{1}).wait();
  const pid_t worker = worker_of(::getpid());
  ASSERT_GT(worker, 0);
  const event slow = launch(q, spin, data, rounds_for(100ms));
  ::kill(worker, SIGSTOP);
  q.khr_flush();
  const bool empty = q.khr_empty();
  EXPECT_TRUE(!empty || is_complete(slow));
  ::kill(worker, SIGCONT);
  EXPECT_TRUE(eventually([&] { return q.khr_empty(); }));
}

TEST_F(queues, commands_outlive_their_queue_whose_destructor_does_not_wait) {
  buffer<word> data = buffer_of({1});
  gate start;
  event command;
  {
    queue brief = make_queue();
    command = launch(brief, advance, data, word{1}, {start.hold(brief)});
  }
  start.open();
  command.wait();
  EXPECT_EQ(contents(data), words{4});
}

TEST_F(queues, a_generic_lambda_after_a_selector_is_the_handler) {
  std::size_t count = 0;
  // NOLINTNEXTLINE(performance-unnecessary-value-param): SYCL programs write their handlers so.
  queue generic{default_selector_v, [&](auto thrown) { count += thrown.size(); }};
  on_host(generic, [] { throw std::runtime_error{"expected"}; });
  generic.wait_and_throw();
  EXPECT_EQ(count, 1U);
}

TEST_F(queues, wait_for_gives_up_without_cancelling) {
  buffer<word> data = buffer_of({1});
  gate start;
  const event command = launch(q, advance, data, word{1}, {start.hold(q)});
  const auto began = std::chrono::steady_clock::now();
  EXPECT_FALSE(command.wait_for(glance));
  EXPECT_FALSE(q.wait_for(glance));
  EXPECT_GE(std::chrono::steady_clock::now() - began, 2 * glance);
  EXPECT_FALSE(command.wait_for(0s));
  EXPECT_FALSE(q.wait_for(-1s));
  start.open();
  EXPECT_TRUE(command.wait_for(std::chrono::hours::max()));
  EXPECT_TRUE(q.wait_for(0s));
  EXPECT_EQ(contents(data), words{4});
}

TEST_F(queues, a_status_goes_from_submitted_through_running_to_complete) {
  const auto status = [](const event& of) { return of.get_info<info::event::command_execution_status>(); };
  EXPECT_TRUE(is_complete(event{}));
  gate start;
  gate finish;
  std::promise<void> entered;
  const event task = on_host(q, [&, pass = finish.waiter()] { entered.set_value(), pass(); }, {start.hold(q), event{}});
  EXPECT_EQ(status(task), info::event_command_status::submitted);
  start.open();
  entered.get_future().wait();
  EXPECT_EQ(status(task), info::event_command_status::running);
  finish.open();
  task.wait();
  EXPECT_TRUE(is_complete(task));
}

struct profile {
  std::uint64_t submit;
  std::uint64_t start;
  std::uint64_t end;

  explicit profile(const event& command)
      : submit{command.get_profiling_info<info::event_profiling::command_submit>()},
        start{command.get_profiling_info<info::event_profiling::command_start>()},
        end{command.get_profiling_info<info::event_profiling::command_end>()} {}
};

class profiling : public library_test {
 protected:
  void TearDown() override { timed.wait_and_throw(); }

  /// Asks straight after `submit`, and checks the times against the process's own clock.
  static profile checked(const std::function<event()>& submit) {
    const std::uint64_t before = monotonic_now();
    const event command = submit();
    const std::uint64_t returned = monotonic_now();
    const profile times{command};
    EXPECT_TRUE(is_complete(command));
    EXPECT_LE(before, times.submit);
    EXPECT_LE(times.submit, returned);
    EXPECT_LE(times.submit, times.start);
    EXPECT_LE(times.start, times.end);
    EXPECT_LE(times.end, monotonic_now());
    return times;
  }

  void check_every_kind_of_command() {
    words values = counting(1000);
    buffer<word> data = buffer_of(values);
    buffer<word> other{1000};
    word* array = malloc_device<word>(1000, timed);
    const std::function<event()> commands[] = {
        [&] { return launch(timed, advance, data, word{1}); },
        [&] {
          return timed.copy(accessor{data, read_only}, accessor{other, write_only});
        },
        [&] {
          return timed.copy(accessor{other, read_only}, values.data());
        },
        [&] { return timed.copy(values.data(), array, values.size()); },
        [&] { return timed.fill(array, word{1}, values.size()); },
        [&] { return timed.parallel_for(range{0}, advance, array, word{1}); },
        [&] { return on_host(timed, [] {}); }};
    for (const auto& submit : commands) {
      SCOPED_TRACE(&submit - commands);
      checked(submit);
    }
    EXPECT_EQ(values, advanced(counting(1000), 1));
    free(array, timed);
  }

  queue timed = make_queue(property::queue::enable_profiling{});
};

TEST_F(profiling, p_kernels_copies_and_host_tasks_answer_while_an_unrelated_host_task_is_unfinished) {
  const gate start;
  const event unrelated = start.hold(timed);
  check_every_kind_of_command();
  EXPECT_FALSE(is_complete(unrelated));
}

TEST_F(profiling, p_kernels_copies_and_host_tasks_answer_while_a_longer_kernel_of_the_queue_runs) {
  check_every_kind_of_command();
  // A slow machine may let the long kernel end first. A library that waits for it does so at every length.
  for (duration length = 300ms; length < 30s; length *= 4) {
    buffer<word> slow = buffer_of({1});
    const event unrelated = launch(timed, spin, slow, rounds_for(length));
    check_every_kind_of_command();
    const std::uint64_t answered = monotonic_now();
    if (answered < profile{unrelated}.end) return;
  }
  FAIL() << "the times never came while the long kernel ran";
}

TEST_F(profiling, p_the_times_of_a_host_task_enclose_its_code) {
  std::uint64_t entered = 0;
  std::uint64_t left = 0;
  const profile times =
      checked([&] { return on_host(timed, [&] { entered = monotonic_now(), left = monotonic_now(); }); });
  EXPECT_LE(times.start, entered);
  EXPECT_LE(left, times.end);
}

TEST_F(profiling, p_a_command_starts_after_its_predecessors_end_and_the_time_of_submission_needs_no_wait) {
  buffer<word> data = buffer_of({1});
  const std::uint64_t rounds = rounds_for(30ms);
  gate start;
  const event held = start.hold(timed);
  const event slow = launch(timed, spin, data, rounds, {held});
  const event quick = launch(timed, advance, data, word{1});
  const event task = on_host(timed, [] {}, {quick});
  EXPECT_LE(quick.get_profiling_info<info::event_profiling::command_submit>(), monotonic_now());
  start.open();
  EXPECT_LE(profile{held}.end, profile{slow}.start);
  EXPECT_LT(profile{slow}.start, profile{slow}.end);
  EXPECT_LE(profile{slow}.end, profile{quick}.end);
  EXPECT_LE(profile{quick}.end, profile{task}.start);
  EXPECT_FALSE(task.get_profiling_info<info::event_profiling::estimated>());
}

TEST_F(profiling, p_without_the_property_every_query_is_invalid) {
  buffer<word> data = buffer_of({1});
  for (const event& command : {launch(q, advance, data, word{1}), on_host(q, [] {}), event{}}) {
    const auto asking = [&](auto what) {
      return [&] { static_cast<void>(command.get_profiling_info<decltype(what)>()); };
    };
    EXPECT_TRUE(throws(errc::invalid, asking(info::event_profiling::command_submit{}), {"enable_profiling"}));
    EXPECT_TRUE(throws(errc::invalid, asking(info::event_profiling::command_start{})));
    EXPECT_TRUE(throws(errc::invalid, asking(info::event_profiling::command_end{})));
  }
}

}  // namespace
}  // namespace clmux::test
