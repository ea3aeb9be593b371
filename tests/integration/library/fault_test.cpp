// One process's disaster, and what the others notice of it.

#include <unistd.h>

#include <atomic>
#include <random>
#include <thread>

#include <nlohmann/json.hpp>

#include "tests/integration/library/fixture.hpp"

namespace clmux::test {
namespace {

using faults = library_test;

const std::string endless_line = std::to_string(endless_rounds) + "\n";

bool comes_to_have_pending(pid_t client, const daemon& server = shared_daemon()) {
  return eventually([&] {
    const nlohmann::json sessions = server.status().at("sessions");
    return std::any_of(sessions.begin(), sessions.end(),
                       [&](const auto& each) { return each.at("pid") == client && each.at("pending") != 0; });
  });
}

/// Has data of each kind on the device alone, and a command that waits behind a host task.
class bystander {
 public:
  bystander(queue& work, const kernel& advance)
      : m_queue{work}, m_advance{advance}, m_array{malloc_device<word>(length, work)} {
    launch(work, advance, m_data, word{1}).wait();
    work.parallel_for(range{length}, work.fill(m_array, word{7}, length), advance, m_array, word{1}).wait();
    launch(work, advance, m_data, word{2}, {m_held.hold(work)});
  }
  ~bystander() { free(m_array, m_queue); }

  void expect_nothing_lost() {
    m_held.open();
    EXPECT_EQ(contents(m_data), advanced(advanced(counting(length), 1), 2));
    words seen(length);
    m_queue.copy(m_array, seen.data(), length, m_queue.parallel_for(range{length}, m_advance, m_array, word{3})).wait();
    EXPECT_EQ(seen, advanced(advanced(words(length, 7), 1), 3));
  }

 private:
  /// More than one piece of a transfer.
  static constexpr std::size_t length = 2'200'000;

  queue m_queue;
  kernel m_advance;
  word* m_array;
  buffer<word> m_data = buffer_of(counting(length));
  gate m_held;
};

TEST_F(faults, f1_a_client_killed_in_mid_kernel_leaves_nothing_and_harms_nobody) {
  buffer<word> data = buffer_of(counting(100));
  launch(q, advance, data, word{1}).wait();
  process victim = start_client({"hang_with_work"});
  victim.write(rounds_line(300ms));
  ASSERT_EQ(victim.read_line(), "busy");
  victim.signal(SIGKILL);
  EXPECT_EQ(victim.wait(), 128 + SIGKILL);
  launch(q, advance, data, word{2});
  EXPECT_EQ(contents(std::move(data)), advanced(advanced(counting(100), 1), 2));
  EXPECT_TRUE(leaves_nothing(victim.pid()));
}

TEST_F(faults, f1_a_killed_clients_commands_that_the_driver_has_not_seen_never_run) {
  const std::uint64_t before = worker_total("launches");
  process victim = start_client({"flood"});
  victim.write(rounds_line(20ms));
  ASSERT_EQ(victim.read_line(), "flooding");
  victim.signal(SIGKILL);
  // Its backlog would take ten minutes.
  EXPECT_TRUE(leaves_nothing(victim.pid()));
  EXPECT_LT(worker_total("launches") - before, flood_kernels / 2);
}

TEST_F(faults, f1_a_killed_clients_endless_kernel_costs_a_worker_and_the_others_nothing) {
  const changed_limit grace{"orphan_time", "100ms"};
  bystander own{q, advance};
  process other = start_client({"deposit", "pause", "withdraw"});
  ASSERT_EQ(other.read_line(), "deposited");
  const pid_t worker = worker_of(::getpid());

  process victim = start_client({"hang_with_work"});
  victim.write(endless_line);
  ASSERT_EQ(victim.read_line(), "busy");
  ASSERT_TRUE(comes_to_have_pending(victim.pid()));
  victim.signal(SIGKILL);
  ASSERT_TRUE(eventually([&] { return !is_running(worker); }));

  own.expect_nothing_lost();
  other.write("\n");
  EXPECT_EQ(other.wait(), 0) << other.errors();
  EXPECT_EQ(other.output(), "resumed\nright\n");
  EXPECT_TRUE(
      mentions(shared_daemon().log(), {"kernel 'spin' of process " + std::to_string(victim.pid()) + " outlived"}));
}

TEST_F(faults, f1_an_endless_kernel_is_found_behind_the_fills_of_its_batch) {
  const changed_limit grace{"orphan_time", "100ms"};
  process victim = start_client({"hang_behind_fills"});
  ASSERT_EQ(victim.read_line(), "busy");
  ASSERT_TRUE(comes_to_have_pending(victim.pid()));
  const pid_t worker = worker_of(victim.pid());
  victim.signal(SIGKILL);
  ASSERT_TRUE(eventually([&] { return !is_running(worker); }));
  EXPECT_TRUE(
      mentions(shared_daemon().log(), {"kernel 'spin' of process " + std::to_string(victim.pid()) + " outlived"}));
}

TEST_F(faults, kernel_time_is_for_each_kernel_though_they_used_to_be_brief) {
  const std::uint64_t rounds = rounds_for(60ms);
  const changed_limit limit{"kernel_time", "1s", changed_limit::of(::getpid())};
  buffer<word> data = buffer_of({1});
  for (int count = 0; count < 60; ++count) launch(q, spin, data, std::uint64_t{0}).wait();
  for (int count = 0; count < 30; ++count) launch(q, spin, data, rounds);
  EXPECT_EQ(contents(data), words{spun(1, 30 * rounds)});
}

TEST_F(faults, a_kernel_past_kernel_time_fails_and_the_others_lose_nothing) {
  bystander own{q, advance};
  process culprit = start_client({"deposit", "wait_for_endless_kernel", "withdraw"});
  ASSERT_EQ(culprit.read_line(), "deposited");
  ASSERT_EQ(culprit.read_line(), "waiting");
  ASSERT_TRUE(comes_to_have_pending(culprit.pid()));

  // A chain is under way as the worker leaves, so that some of it is handed back.
  const std::uint64_t rounds = rounds_for(2ms);
  buffer<word> chain = buffer_of({1});
  for (int link = 0; link < 400; ++link) launch(q, spin, chain, rounds);
  const outcome changed =
      run({product_path("clmuxctl"), "limit", "--pid", std::to_string(culprit.pid()), "kernel_time=100ms"});
  ASSERT_EQ(changed.status, 0) << changed.errors;

  EXPECT_EQ(culprit.read_line(), "errors " + std::to_string(static_cast<int>(errc::limit_exceeded)));
  EXPECT_TRUE(mentions(culprit.read_line(), {"kernel 'spin'", "`kernel_time`"}));
  EXPECT_EQ(culprit.wait(), 0) << culprit.errors();
  EXPECT_TRUE(culprit.output().ends_with("\nright\n")) << culprit.output();
  EXPECT_EQ(contents(chain), words{spun(1, 400 * rounds)});
  own.expect_nothing_lost();
}

TEST_F(faults, f2_clients_killed_at_random_moments_harm_nobody_and_leave_nothing) {
  const pid_t worker = worker_of(::getpid());
  std::atomic<bool> killing = true;
  auto computing = std::async(std::launch::async, [&] {
    for (word round = 0; killing; ++round) {
      buffer<word> data = buffer_of(counting(1000, round));
      launch(q, advance, data, round);
      ASSERT_EQ(contents(data), advanced(counting(1000, round), round));
    }
  });
  run_in_threads(4, [](std::size_t seed) {
    std::mt19937_64 random{seed};
    for (int kill = 0; kill < 50; ++kill) {
      process victim = start_client({"compute_for_ever"});
      EXPECT_EQ(victim.read_line(), "started");
      // Half die as they attach.
      std::this_thread::sleep_for(random() % (kill % 2 == 0 ? 10'000 : 100'000) * 1us);
      victim.signal(SIGKILL);
      EXPECT_EQ(victim.wait(), 128 + SIGKILL) << victim.output() << victim.errors();
    }
  });
  killing = false;
  computing.get();
  EXPECT_TRUE(workers_become_empty());
  EXPECT_TRUE(eventually([&] { return shared_daemon().status().at("sessions").size() == session_count(::getpid()); }));
  EXPECT_EQ(worker_of(::getpid()), worker);
}

TEST_F(faults, f3_a_stopped_client_holds_nobody_up_and_carries_on) {
  // It must not be taken for dead.
  const changed_limit grace{"orphan_time", "1ms"};
  process sleeper = start_client({"deposit", "spin_and_check_later", "withdraw"});
  sleeper.write(rounds_line(300ms));
  ASSERT_EQ(sleeper.read_line(), "deposited");
  ASSERT_EQ(sleeper.read_line(), "submitted");
  sleeper.signal(SIGSTOP);
  const pid_t worker = worker_of(sleeper.pid());

  const auto end = std::chrono::steady_clock::now() + setting("CLMUX_TEST_STOPPED", 0) * 1s;
  do {
    words expected = counting(10);
    buffer<word> data = buffer_of(expected);
    for (word term = 0; term < 2000; ++term) {
      launch(q, advance, data, term);
      expected = advanced(expected, term);
    }
    ASSERT_EQ(contents(data), expected);
  } while (session_total("pending", sleeper.pid()) != 0 || std::chrono::steady_clock::now() < end);

  sleeper.signal(SIGCONT);
  sleeper.write("\n");
  EXPECT_EQ(sleeper.wait(), 0) << sleeper.errors();
  EXPECT_EQ(sleeper.output(), "right\nright\n");
  EXPECT_EQ(worker_of(::getpid()), worker);
}

TEST_F(faults, f4_a_wild_store_fails_the_waits_of_its_domain_by_name_and_the_device_serves_again) {
  process apart = start_client({"deposit", "pause", "withdraw"}, {{"CLMUX_DOMAIN", "apart"}});
  ASSERT_EQ(apart.read_line(), "deposited");
  process culprit = start_client({"store_wildly", "compute"});
  ASSERT_EQ(culprit.read_line(), "built");
  buffer<word> data = buffer_of({1});
  const event endless = launch(q, spin, data, endless_rounds);
  ASSERT_TRUE(comes_to_have_pending(::getpid()));
  culprit.write("\n");

  const std::string blame = "kernel `stray` of process " + std::to_string(culprit.pid()) + " (library_client)";
  endless.wait();
  const std::vector<error> losses = take_errors();
  ASSERT_EQ(losses.size(), 1U);
  EXPECT_EQ(losses[0].code, errc::device_lost);
  EXPECT_TRUE(mentions(losses[0].text, {blame}));
  EXPECT_TRUE(mentions(culprit.read_line(), {blame}));
  EXPECT_TRUE(mentions(shared_daemon().log(), {blame}));

  EXPECT_TRUE(throws(errc::device_lost, [&] { contents(data); }));
  q.fill(accessor{data, write_only}, 5);
  launch(q, advance, data, word{1});
  EXPECT_EQ(contents(data), words{16});
  EXPECT_EQ(culprit.read_line(), "right");
  apart.write("\n");
  EXPECT_EQ(apart.wait(), 0) << apart.errors();
  EXPECT_EQ(apart.output(), "resumed\nright\n");
}

TEST(stops, f7_a_waiter_has_its_result_and_an_idle_client_keeps_its_buffer_for_the_next_daemon) {
  const auto server = private_daemon({}, "[limits]\ndrain_time = \"100 s\"\n");
  process idle = start_client({"deposit", "pause", "withdraw"}, server->client_environment());
  ASSERT_EQ(idle.read_line(), "deposited");
  process waiter = start_client({"spin_profiled"}, server->client_environment());
  waiter.write(rounds_line(500ms));
  ASSERT_EQ(waiter.read_line(), "submitted");
  ASSERT_TRUE(comes_to_have_pending(waiter.pid(), *server) || !is_running(waiter.pid()));

  EXPECT_EQ(server->stop(), 0);
  EXPECT_EQ(waiter.wait(), 0) << waiter.errors();
  EXPECT_FALSE(waiter.output().starts_with("error")) << waiter.output();
  server->start();
  idle.write("\n");
  EXPECT_EQ(idle.wait(), 0) << idle.errors();
  EXPECT_EQ(idle.output(), "resumed\nright\n");
}

TEST(stops, f7_a_kernel_that_outlasts_drain_time_gets_a_clear_error) {
  const auto server = private_daemon({}, "[limits]\ndrain_time = \"100 ms\"\n");
  process waiter = start_client({"destroy_behind_endless_kernel"}, server->client_environment());
  ASSERT_EQ(waiter.read_line(), "destroying");
  ASSERT_TRUE(comes_to_have_pending(waiter.pid(), *server));
  EXPECT_EQ(server->stop(), 0);
  EXPECT_TRUE(mentions(waiter.read_line(), {"values 1; ", "kernel 'spin'", "had to stop", "daemon"}));
}

TEST(deaths, f8_a_destructor_returns_when_the_daemon_dies_and_reports_its_lost_write_back) {
  const auto server = private_daemon();
  process client = start_client({"destroy_behind_endless_kernel"}, server->client_environment());
  ASSERT_EQ(client.read_line(), "destroying");
  ASSERT_TRUE(comes_to_have_pending(client.pid(), *server));
  server->stop(SIGKILL);
  EXPECT_TRUE(mentions(client.read_line(), {"values 1; ", "not written back", "has gone"}));
}

/// `client` has printed "waiting", and what it waits on has been killed.
void expect_every_wait_to_report_the_loss(process& client) {
  const std::string lost = "errors " + std::to_string(static_cast<int>(errc::device_lost));
  EXPECT_EQ(client.read_line(), lost) << "the kernel";
  const std::string reader = client.read_line();
  EXPECT_TRUE(reader.starts_with(error_line(errc::device_lost)) ||
              reader.starts_with(error_line(errc::dependency_failed)))
      << "the host accessor: " << reader;
  EXPECT_TRUE(client.read_line().starts_with("errors ")) << "the write-back";
}

TEST(deaths, f8_when_the_worker_or_the_daemon_is_killed_waits_fail_and_a_new_queue_works) {
  const auto server = private_daemon();
  process client = start_client(
      {"wait_for_endless_kernel", "pause", "use_new_queue", "wait_for_endless_kernel", "pause", "use_new_queue"},
      server->client_environment());
  ASSERT_EQ(client.read_line(), "waiting");
  const pid_t first_worker = worker_of(client.pid(), *server);
  ASSERT_GT(first_worker, 0);
  ::kill(first_worker, SIGKILL);
  expect_every_wait_to_report_the_loss(client);
  client.write("\n");
  ASSERT_EQ(client.read_line(), "resumed");
  ASSERT_EQ(client.read_line(), "right");

  ASSERT_EQ(client.read_line(), "waiting");
  server->stop(SIGKILL);
  expect_every_wait_to_report_the_loss(client);
  server->start();
  client.write("\n");
  EXPECT_EQ(client.wait(), 0) << client.errors();
  EXPECT_EQ(client.output(), "resumed\nright\n");
}

TEST_F(faults, after_its_worker_is_killed_a_process_carries_on_with_all_that_was_not_lost) {
  buffer<word> current = buffer_of(counting(10));
  buffer<word> on_device = buffer_of(counting(10));
  launch(q, advance, current, word{1});
  launch(q, advance, on_device, word{1}).wait();
  ASSERT_EQ(contents(current), advanced(counting(10), 1));

  buffer<word> unfinished = buffer_of({1});
  const event endless = launch(q, spin, unfinished, rounds_for(600s));
  const pid_t worker = worker_of(::getpid());
  ASSERT_GT(worker, 0);
  ::kill(worker, SIGKILL);
  endless.wait();
  const std::vector<error> losses = take_errors();
  ASSERT_EQ(losses.size(), 1U);
  EXPECT_EQ(losses[0].code, errc::device_lost);

  launch(q, advance, current, word{2});
  EXPECT_EQ(contents(current), advanced(advanced(counting(10), 1), 2));
  EXPECT_TRUE(throws(errc::device_lost, [&] { contents(unfinished); }));
  if (shares_addresses()) {
    EXPECT_EQ(contents(on_device), advanced(counting(10), 1));
  } else {
    EXPECT_TRUE(throws(errc::device_lost, [&] { contents(on_device); }));
  }
  q.fill(accessor{on_device, write_only}, 5);
  EXPECT_EQ(contents(on_device), words(10, 5));
}

TEST_F(faults, usm_that_a_lost_kernel_was_writing_is_unreadable_though_a_later_kernel_succeeded_on_it) {
  word* array = malloc_device<word>(2 * aligned_words(), q);
  q.fill(array, word{1}, 2 * aligned_words()).wait();
  q.single_task(advance, array, word{1}).wait();
  const event endless = q.single_task(spin, array, rounds_for(600s));
  q.single_task(advance, array + aligned_words(), word{1}).wait();
  const pid_t worker = worker_of(::getpid());
  ASSERT_GT(worker, 0);
  ::kill(worker, SIGKILL);
  endless.wait();
  word first = 0;
  q.copy(array, &first, 1);
  const std::vector<error> losses = take_errors();
  ASSERT_EQ(losses.size(), 2U);
  EXPECT_EQ(losses[1].code, errc::device_lost);
  free(array, q);
}

TEST_F(faults, f12_a_new_client_never_sees_the_bytes_of_a_departed_one) {
  process first = start_client({"leave_secrets"});
  ASSERT_EQ(first.read_line(), "left");
  ASSERT_EQ(first.wait(), 0);
  ASSERT_TRUE(leaves_nothing(first.pid()));
  EXPECT_EQ(output_of({"seek_secrets"}), "0 found\n");
}

TEST_F(faults, f13_short_kernels_do_not_wait_for_a_floods_backlog) {
  process flooder = start_client({"flood"});
  flooder.write(rounds_line(1ms));
  ASSERT_EQ(flooder.read_line(), "flooding");

  // In the order of arrival, each of these would wait for a window of the flood's kernels, and the flood would end.
  words expected = counting(10);
  buffer<word> data = buffer_of(expected);
  for (word term = 0; term < 40; ++term) {
    launch(q, advance, data, term).wait();
    expected = advanced(expected, term);
  }
  EXPECT_LT(session_total("launches", flooder.pid()), flood_kernels * 2 / 3);
  EXPECT_EQ(contents(std::move(data)), expected);
  flooder.signal(SIGKILL);
  EXPECT_TRUE(leaves_nothing(flooder.pid()));
}

TEST_F(faults, a_session_that_is_ended_says_so_and_no_other_notices) {
  bystander own{q, advance};
  process ended = start_client({"deposit", "pause", "withdraw"});
  ASSERT_EQ(ended.read_line(), "deposited");
  ASSERT_EQ(run({product_path("clmuxctl"), "end", "--pid", std::to_string(ended.pid())}).status, 0);
  ended.write("\n");
  ASSERT_EQ(ended.read_line(), "resumed");
  EXPECT_TRUE(mentions(ended.read_line(), {error_line(errc::device_lost), "ended the session"}));
  own.expect_nothing_lost();
}

}  // namespace
}  // namespace clmux::test
