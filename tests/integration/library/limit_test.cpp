// The limits that a worker enforces. Each is changed on a running client.

#include <sys/resource.h>
#include <unistd.h>

#include <deque>

#include "tests/integration/library/fixture.hpp"

namespace clmux::test {
namespace {

class limits : public library_test {
 protected:
  static changed_limit own(const std::string& key, const std::string& value) {
    return {key, value, changed_limit::of(::getpid())};
  }

  /// Uses a new buffer of that many words.
  buffer<word> used(std::size_t count) {
    buffer<word> data = buffer_of(counting(count));
    launch(q, advance, data, word{1});
    EXPECT_EQ(contents(data), advanced(counting(count), 1));
    return data;
  }

  static constexpr std::size_t mebibyte = (1 << 20) / sizeof(word);
};

TEST_F(limits, f5_more_than_the_device_has_is_refused_by_size_and_a_little_then_works) {
  EXPECT_TRUE(throws(errc::memory_allocation,
                     [&] {
                       buffer<word> huge{std::size_t{1} << 44};
                       launch(q, advance, huge, word{1});
                     },
                     {"64 TiB", "the largest buffer"}));
  used(100);
}

TEST_F(limits, f5_session_memory_counts_what_the_process_holds) {
  const changed_limit limit = own("session_memory", "3MiB");
  std::optional first = used(2 * mebibyte);
  EXPECT_TRUE(throws(errc::limit_exceeded, [&] { used(2 * mebibyte); }, {"2 MiB", "`session_memory` is 3 MiB"}));
  EXPECT_TRUE(throws(errc::limit_exceeded, [&] { malloc_device<word>(2 * mebibyte, q); }, {"`session_memory`"}));
  used(100);
  first.reset();
  used(2 * mebibyte);
}

TEST_F(limits, f5_user_memory_counts_across_processes_and_workers) {
  ASSERT_TRUE(workers_become_empty());
  std::optional all = used(mebibyte);
  const changed_limit limit{"user_memory", "1MiB", {"--user", std::to_string(::getuid())}};
  const environment elsewhere{{"CLMUX_DOMAIN", "apart"}};
  EXPECT_TRUE(mentions(output_of({"use_new_queue"}, elsewhere), {error_line(errc::limit_exceeded), "`user_memory`"}));
  all.reset();
  ASSERT_TRUE(workers_become_empty());
  EXPECT_EQ(output_of({"use_new_queue"}, elsewhere), "right\n");
}

TEST_F(limits, session_objects_refuses_one_more_until_one_is_released) {
  const changed_limit limit = own("session_objects", "100");
  std::vector<buffer<word>> held;
  EXPECT_TRUE(throws(errc::limit_exceeded,
                     [&] {
                       while (held.size() <= 100) held.push_back(used(1));
                     },
                     {"100", "`session_objects`"}));
  held.pop_back();
  used(1);
}

TEST_F(limits, session_objects_counts_a_recorded_graph_by_its_commands_and_edges) {
  const changed_limit limit = own("session_objects", "100");
  buffer<word> data = buffer_of({0});
  const auto replay_chain_of = [&](int length) {
    command_graph graph{q, {property::graph::assume_buffer_outlives_graph{}}};
    graph.begin_recording(q);
    for (int link = 0; link < length; ++link) launch(q, advance, data, word{1});
    graph.end_recording();
    q.ext_oneapi_graph(graph.finalize()).wait();
  };
  EXPECT_TRUE(throws(errc::limit_exceeded, [&] { replay_chain_of(60); }, {"119 more", "`session_objects`"}));
  for (int round = 0; round < 5; ++round) replay_chain_of(30);
}

TEST_F(limits, code_and_messages_past_their_sizes_are_refused_by_name) {
  const std::string padded = spin_source + std::string(4096, ' ');
  for (const std::string key : {"source_size", "message_size"}) {
    const changed_limit limit = own(key, "2KiB");
    EXPECT_TRUE(throws(errc::limit_exceeded, [&] { build_source(q.get_context(), padded); }, {key + "` is 2 KiB"}));
    build_source(q.get_context(), spin_source);
  }
  const changed_limit limit = own("binary_size", "1MiB");
  const std::vector<std::byte> image(3 << 20);
  EXPECT_TRUE(
      throws(errc::limit_exceeded, [&] { load_binary(q.get_context(), image); }, {"3 MiB", "`binary_size` is 1 MiB"}));
}

TEST_F(limits, a_build_past_build_time_is_refused_and_works_once_the_limit_is_raised) {
  const std::string unique = "kernel void at_" + std::to_string(monotonic_now()) + "() {}";
  {
    const changed_limit limit = own("build_time", "1ms");
    EXPECT_TRUE(throws(errc::limit_exceeded, [&] { build_source(q.get_context(), unique); }, {"`build_time`"}));
    used(100);
  }
  build_source(q.get_context(), unique);
}

TEST(descriptors, a_worker_that_runs_short_refuses_the_newcomer_and_harms_nobody) {
  const auto server = private_daemon();
  std::deque<process> clients;
  const auto newcomer = [&] {
    return clients.emplace_back(start_client({"deposit", "pause", "withdraw"}, server->client_environment()))
        .read_line();
  };
  ASSERT_EQ(newcomer(), "deposited");
  const rlimit few{110, 110};
  ASSERT_EQ(::prlimit(worker_of(clients[0].pid(), *server), RLIMIT_NOFILE, &few, nullptr), 0);

  std::string answer;
  while (clients.size() < 50 && (answer = newcomer()) == "deposited") continue;
  EXPECT_TRUE(mentions(answer, {error_line(errc::limit_exceeded), "110 open files"}));
  clients.pop_back();
  for (process& client : clients) {
    client.write("\n");
    EXPECT_EQ(client.wait(), 0) << client.errors();
    EXPECT_EQ(client.output(), "resumed\nright\n");
  }
}

}  // namespace
}  // namespace clmux::test
