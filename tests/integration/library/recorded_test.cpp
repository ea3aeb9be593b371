// Recorded graphs and published buffers.

#include <unistd.h>

#include <csignal>
#include <list>
#include <random>

#include "tests/integration/library/fixture.hpp"

namespace clmux::test {
namespace {

const property_list with_buffers{property::graph::assume_buffer_outlives_graph{}};

/// A worker goes on purpose, as it would for anyone's endless kernel.
void replace_worker_on_purpose() {
  const pid_t worker = worker_of(::getpid());
  process culprit = start_client({"wait_for_endless_kernel"});
  ASSERT_EQ(culprit.read_line(), "waiting");
  const changed_limit strict{"kernel_time", "100ms"};
  EXPECT_EQ(culprit.wait(), 0) << culprit.errors();
  EXPECT_TRUE(eventually([&] { return !is_running(worker); }));
}

class recorded : public library_test {
 protected:
  /// What `describe` submits to `q`.
  command_graph<graph_state::executable> record(const std::function<void()>& describe,
                                                const property_list& properties = {}) {
    command_graph graph{q, with_buffers};
    graph.begin_recording(q);
    describe();
    graph.end_recording();
    return graph.finalize(properties);
  }

  template <typename Term>
  auto advancing(buffer<word>& data, const Term& term) {
    return [this, &data, term](handler& group) {
      group.set_args(accessor{data, group}, term);
      group.parallel_for(data.get_range(), advance);
    };
  }

  void kill_worker() {
    buffer<word> unfinished = buffer_of({1});
    const event endless = launch(q, spin, unfinished, rounds_for(600s));
    const pid_t worker = worker_of(::getpid());
    ASSERT_GT(worker, 0);
    ::kill(worker, SIGKILL);
    endless.wait();
    EXPECT_EQ(take_errors().size(), 1U);
  }
};

TEST_F(recorded, recording_runs_nothing_and_each_replay_runs_all_in_its_place_among_other_commands) {
  buffer<word> left = buffer_of(counting(100));
  buffer<word> right = buffer_of(counting(100, 7));
  buffer<word> sum{100};
  const auto graph = record([&] {
    EXPECT_EQ(q.ext_oneapi_get_state(), queue_state::recording);
    launch(q, advance, left, word{1});
    launch(q, advance, right, word{2});
    launch_add(q, add, left, right, sum);
    q.copy(accessor{sum, read_only}, accessor{left, write_only});
  });
  EXPECT_EQ(contents(left), counting(100));

  words model = counting(100);
  words other = counting(100, 7);
  for (word round = 0; round < 50; ++round) {
    q.ext_oneapi_graph(graph);
    launch(q, advance, right, round);
    other = advanced(other, 2);
    model = advanced(model, 1);
    std::ranges::transform(model, other, model.begin(), std::plus{});
    other = advanced(other, round);
  }
  EXPECT_EQ(contents(left), model);
  EXPECT_EQ(contents(sum), model);
  EXPECT_EQ(contents(right), other);
}

TEST_F(recorded, random_graphs_on_usm_give_what_their_edges_say) {
  constexpr std::size_t length = 64;
  for (unsigned seed = 0; seed < 6; ++seed) {
    const under_watch note{"seed " + std::to_string(seed)};
    std::mt19937 random{seed};
    std::vector<word*> arrays(6);
    std::vector<words> model(arrays.size(), words(length, seed));
    for (word*& array : arrays) q.fill(array = malloc_device<word>(length, q), word{seed}, length);
    q.wait();

    // Each command follows the last that used its arrays. Every other graph has copies that only the host can do.
    command_graph graph{q};
    std::vector<std::optional<node>> last(arrays.size());
    std::vector<std::function<void()>> meanings;
    const words given = counting(length, seed);
    for (word step = 0; step < 300; ++step) {
      const std::size_t to = random() % arrays.size();
      const std::size_t from = (to + 1 + random() % (arrays.size() - 1)) % arrays.size();
      const auto kind = random() % (seed % 2 == 0 ? 19 : 20);
      const node made = graph.add([&](handler& group) {
        if (kind == 19) return group.copy(given.data(), arrays[to], length);
        if (kind == 18) return group.fill(arrays[to], step, length);
        if (kind == 17) return group.copy(arrays[from], arrays[to], length);
        if (kind < 8) group.set_args(arrays[to], step);
        if (kind >= 8) group.set_args(arrays[from], arrays[to], arrays[to]);
        group.parallel_for(range{length}, kind < 8 ? advance : add);
      });
      meanings.emplace_back([&, to, from, kind, step] {
        if (kind >= 17) model[to] = kind == 19 ? given : kind == 18 ? words(length, step) : model[from];
        if (kind < 8) model[to] = advanced(model[to], step);
        if (kind >= 8 && kind < 17) std::ranges::transform(model[from], model[to], model[to].begin(), std::plus{});
      });
      for (const std::size_t used : {to, kind < 8 || kind > 17 ? to : from}) {
        if (last[used] && *last[used] != made) graph.make_edge(*last[used], made);
        last[used] = made;
      }
    }

    const auto executable = graph.finalize();
    for (int replay = 0; replay < 3; ++replay) {
      make_queue().ext_oneapi_graph(executable);
      for (const auto& meaning : meanings) meaning();
    }
    const event done = q.ext_oneapi_graph(executable);
    for (const auto& meaning : meanings) meaning();
    for (std::size_t index = 0; index < arrays.size(); ++index) {
      words seen(length);
      q.copy(arrays[index], seen.data(), length, done).wait();
      EXPECT_EQ(seen, model[index]);
      free(arrays[index], q);
    }
  }
}

TEST_F(recorded, copies_from_and_to_ordinary_memory_happen_at_each_replay) {
  word* array = malloc_device<word>(10, q);
  words in(10);
  words out(10);
  queue ordered = make_queue({property::queue::in_order{}, property::queue::enable_profiling{}});
  command_graph graph{ordered};
  graph.begin_recording(ordered);
  ordered.copy(in.data(), array, 10);
  ordered.parallel_for(range{10}, advance, array, word{5});
  ordered.copy(array, out.data(), 10);
  graph.end_recording();
  const auto executable = graph.finalize();
  for (word round = 0; round < 3; ++round) {
    std::ranges::copy(counting(10, round), in.begin());
    const event done = ordered.ext_oneapi_graph(executable);
    EXPECT_LT(done.get_profiling_info<info::event_profiling::command_start>(),
              done.get_profiling_info<info::event_profiling::command_end>());
    EXPECT_EQ(out, advanced(in, 5));
  }
  free(array, q);
}

TEST_F(recorded, an_update_reaches_later_replays_and_not_those_that_still_wait) {
  buffer<word> data = buffer_of(counting(10));
  command_graph graph{q, with_buffers};
  dynamic_parameter term{graph, word{1}};
  node step = graph.add(advancing(data, term));
  auto executable = graph.finalize(property::graph::updatable{});
  auto fixed = graph.finalize();

  gate held;
  q.ext_oneapi_graph(executable, held.hold(q));
  term.update(2);
  q.ext_oneapi_graph(executable);
  executable.update(step);
  q.ext_oneapi_graph(executable);
  q.ext_oneapi_graph(fixed);
  held.open();
  words model = advanced(advanced(advanced(advanced(counting(10), 1), 1), 2), 1);
  EXPECT_EQ(contents(data), model);
  EXPECT_TRUE(throws(errc::invalid, [&] { fixed.update(step); }, {"updatable"}));

  step.update_range(range{1});
  executable.update(step);
  q.ext_oneapi_graph(executable);
  model[0] = model[0] * 3 + 2;
  EXPECT_EQ(contents(data), model);

  buffer<word> second = buffer_of({4, 5});
  command_graph alike{q, with_buffers};
  alike.add(advancing(second, word{9}));
  executable.update(alike);
  q.ext_oneapi_graph(executable);
  EXPECT_EQ(contents(second), advanced({4, 5}, 9));
  alike.add();
  EXPECT_TRUE(throws(errc::invalid, [&] { executable.update(alike); }, {"same"}));
}

TEST_F(recorded, more_updates_than_a_message_holds_all_arrive) {
  buffer<word> data = buffer_of({1});
  command_graph graph{q, with_buffers};
  dynamic_parameter term{word{1}};
  constexpr int length = 6000;
  for (int step = 0; step < length; ++step) graph.add(advancing(data, term));
  auto executable = graph.finalize(property::graph::updatable{});
  term.update(2);
  executable.update(graph.get_nodes());
  q.ext_oneapi_graph(executable);
  words model{1};
  for (int step = 0; step < length; ++step) model = advanced(model, 2);
  EXPECT_EQ(contents(data), model);
}

TEST_F(recorded, what_a_graph_cannot_hold_is_refused_with_the_cure) {
  buffer<word> data = buffer_of({1});
  words host{1};
  buffer<word> borrowing{host};
  const event outside = launch(q, advance, data, word{0});
  command_graph graph{q, with_buffers};
  const node first = graph.add();
  const node second = graph.add({property::node::depends_on{first}});
  EXPECT_EQ(graph.add({property::node::depends_on_all_leaves{}}).get_predecessors(), std::vector{second});
  const node last = graph.add({property::node::depends_on{first}, property::node::depends_on_all_leaves{}});
  EXPECT_EQ(last.get_predecessors().size(), 2U);
  EXPECT_EQ(graph.get_root_nodes(), std::vector{first});
  EXPECT_TRUE(throws(errc::invalid, [&] { graph.make_edge(second, first); }, {"cycle"}));
  EXPECT_TRUE(
      throws(errc::invalid, [&] { command_graph{q}.add(advancing(data, word{1})); }, {"assume_buffer_outlives_graph"}));
  EXPECT_TRUE(
      throws(errc::invalid, [&] { q.submit(advancing(data, dynamic_parameter{word{1}})); }, {"dynamic_parameter"}));

  graph.begin_recording(q);
  const event inside = launch(q, advance, data, word{1});
  EXPECT_EQ(node::get_node_from_event(inside), graph.get_nodes().back());
  EXPECT_TRUE(throws(errc::feature_not_supported, [&] { on_host(q, [] {}); }, {"host task"}));
  EXPECT_TRUE(throws(errc::invalid, [&] { launch(q, advance, borrowing, word{1}); }, {"set_write_back(false)"}));
  EXPECT_TRUE(throws(errc::invalid, [&] { launch(q, advance, data, word{1}, {outside}); }, {"outside"}));
  EXPECT_TRUE(throws(errc::invalid, [&] { q.wait(); }, {"end_recording"}));
  EXPECT_TRUE(throws(errc::invalid, [&] { inside.wait(); }, {"recorded"}));
  EXPECT_TRUE(throws(errc::invalid, [&] { contents(data); }, {"end_recording"}));
  EXPECT_TRUE(throws(errc::invalid, [&] { command_graph{q}.begin_recording(q); }, {"already"}));
  graph.end_recording(q);
  EXPECT_TRUE(throws(errc::invalid, [&] { launch(q, advance, data, word{1}, {inside}); }, {"replay"}));

  q.ext_oneapi_graph(graph.finalize());
  q.ext_oneapi_graph(command_graph{q}.finalize()).wait();
  EXPECT_EQ(contents(data), words{10});

  command_graph unchecked{q, {property::graph::no_cycle_check{}}};
  const node start = unchecked.add();
  unchecked.make_edge(unchecked.add({property::node::depends_on{start}}), start);
  EXPECT_TRUE(throws(errc::invalid, [&] { static_cast<void>(unchecked.finalize()); }, {"cycle"}));
}

TEST_F(recorded, failure_reaches_a_replay_that_reads_and_not_one_that_first_overwrites) {
  buffer<word> data = buffer_of({1, 2});
  const auto reading = record([&] { launch(q, advance, data, word{1}); });
  const auto overwriting = record([&] {
    q.fill(accessor{data, write_only}, 4);
    launch(q, advance, data, word{1});
  });
  fail_writing(data, "broken");
  q.ext_oneapi_graph(reading);
  EXPECT_TRUE(reported("broken", 1, 1));
  q.ext_oneapi_graph(overwriting);
  EXPECT_EQ(contents(data), (words{13, 13}));
}

TEST_F(recorded, a_graph_outlives_its_workers_and_then_leaves_nothing) {
  {
    buffer<word> data = buffer_of({1});
    const std::uint64_t rounds = rounds_for(1ms);
    const auto graph = record([&] {
      for (int link = 0; link < 100; ++link) launch(q, spin, data, rounds);
    });
    // Some are under way as the worker leaves.
    for (int replay = 0; replay < 10; ++replay) q.ext_oneapi_graph(graph);
    replace_worker_on_purpose();
    q.ext_oneapi_graph(graph);
    EXPECT_EQ(contents(data), words{spun(1, 1100 * rounds)});

    kill_worker();
    q.ext_oneapi_graph(graph);
    EXPECT_EQ(contents(data), words{spun(1, 1200 * rounds)});
  }
  EXPECT_TRUE(workers_become_empty());
}

using published = recorded;

TEST_F(published, many_processes_read_one_copy_which_lasts_as_long_as_any_has_it) {
  const context owner = q.get_context();
  EXPECT_FALSE(open_published<word>(owner, "table"));
  std::optional table = publish(owner, "table", buffer_of(counting(3'000'000)));
  std::list<process> readers;
  while (readers.size() < 8) readers.push_back(start_client({"read_table", "pause", "read_table"}));
  for (process& reader : readers) EXPECT_EQ(reader.read_line(), "right");
  EXPECT_TRUE(eventually([] { return worker_total("buffers") == 1; }));
  EXPECT_EQ(output_of({"read_table"}, {{"CLMUX_DOMAIN", "another"}}), "none\n");

  table.reset();
  EXPECT_EQ(host_accessor{*(table = open_published<word>(owner, "table"))}[77], 77U);
  table.reset();
  for (process& reader : readers) {
    reader.write("\n");
    EXPECT_EQ(reader.wait(), 0) << reader.errors();
    EXPECT_EQ(reader.output(), "resumed\nright\n");
  }
  EXPECT_TRUE(workers_become_empty());
  EXPECT_FALSE(open_published<word>(owner, "table"));
}

TEST_F(published, it_cannot_be_written_or_have_its_name_taken) {
  const context owner = q.get_context();
  const words values = counting(3);
  for (int round = 0; round < 20; ++round) publish(owner, "again", values.data(), values.size());
  auto table = publish(owner, "a\nname", values.data(), values.size());
  EXPECT_TRUE(throws(errc::invalid, [&] { publish(owner, "a\nname", values.data(), 1); }, {"'a\\nname'", "open"}));
  EXPECT_TRUE(throws(errc::invalid, [&] { open_published<double>(owner, "a\nname"); }, {"12 bytes"}));
  EXPECT_TRUE(throws(errc::invalid, [&] { publish(owner, "", values.data(), 1); }, {"name"}));
  EXPECT_TRUE(throws(errc::invalid, [&] { publish(owner, "empty", values.data(), 0); }, {"nothing"}));
  auto disguised = table.reinterpret<word>();
  EXPECT_TRUE(throws(errc::invalid, [&] { launch(q, advance, disguised, word{1}); }, {"published"}));

  const auto pass_to_writer = [&](handler& group) {
    group.set_args(accessor{table, group}, word{1});
    group.single_task(advance);
  };
  EXPECT_TRUE(throws(errc::kernel_argument, [&] { q.submit(pass_to_writer); }, {"uint* data", "const"}));

  buffer<word> copy{3};
  q.copy(accessor{table}, accessor{copy, write_only});
  EXPECT_EQ(contents(copy), values);
}

TEST_F(published, its_name_comes_back_though_its_holder_does_nothing) {
  const auto table = publish(q.get_context(), "table", buffer_of(counting(1000)));
  kill_worker();
  EXPECT_TRUE(eventually([] { return output_of({"read_table"}) == "right\n"; }));
}

TEST_F(published, it_and_its_name_outlive_their_workers) {
  auto table = publish(q.get_context(), "table", buffer_of(counting(1000)));
  buffer<word> copy{1000};
  for (const bool on_purpose : {true, false}) {
    on_purpose ? replace_worker_on_purpose() : kill_worker();
    q.copy(accessor{table}, accessor{copy, write_only});
    EXPECT_EQ(contents(copy), counting(1000));
    EXPECT_EQ(output_of({"read_table"}), "right\n");
  }
}

}  // namespace
}  // namespace clmux::test
