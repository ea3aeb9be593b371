#include <future>
#include <thread>

#include "client/core/commands/transfers.hpp"
#include "client/core/recovery/link_changes.hpp"
#include "tests/client/core/graph/fake_link.hpp"

namespace clmux::detail {
namespace {

using common::node_id;

class graph : public with_fake_link {
 protected:
  /// A small transfer of `value`. `staged` is then where the worker finds it.
  node_ref transfer(wire::direction way, const std::shared_ptr<storage>& data, int& value,
                    const std::vector<node_ref>& needs) {
    node_request request =
        transfer_in_order(through, way, {data, {0, sizeof value}}, reinterpret_cast<std::byte*>(&value), false)
            .value()
            .value();
    staged = reinterpret_cast<int*>(std::get<device_work>(request.work).host);
    return add(std::move(request), needs);
  }

  int* staged = nullptr;
};

TEST_F(graph, a_chain_is_sent_at_once_and_one_record_ends_all_of_it) {
  const node_ref first = kernel();
  const node_ref second = kernel({first});
  const node_ref third = kernel({second});
  const std::vector<wire::node> nodes = sent();
  ASSERT_EQ(nodes.size(), 3U);
  EXPECT_EQ(nodes[2].needs, ids{second->id});
  EXPECT_FALSE(worker->wants_notice);
  announce({.node = common::raw(third->id), .preceding = 2});
  EXPECT_TRUE(wait_for_group(process, *queue));
  EXPECT_TRUE(first->has_succeeded() && second->has_succeeded() && third->has_succeeded());
}

TEST_F(graph, a_node_behind_the_host_is_sent_only_when_that_has_ended) {
  const node_ref first = kernel();
  const node_ref held = hold({first});
  const node_ref last = kernel({held});
  EXPECT_EQ(sent_ids(), ids{first->id});
  EXPECT_TRUE(worker->wants_notice);
  complete(first->id);
  EXPECT_EQ(held->status, node_status::running);
  EXPECT_EQ(sent_ids(), ids{});
  process.end_hold(*held);
  EXPECT_EQ(sent_ids(), ids{last->id});
}

TEST_F(graph, a_chain_leaves_a_quarter_of_the_window_to_independent_nodes) {
  std::vector<node_ref> chain{kernel()};
  while (chain.size() < window) chain.push_back(kernel({chain.back()}));
  EXPECT_EQ(sent().size(), 6U);
  const ids independent{kernel()->id, kernel()->id};
  const node_ref surplus = kernel();
  EXPECT_EQ(sent_ids(), independent);
  complete(chain[0]->id);
  EXPECT_EQ(sent_ids(), ids{surplus->id});
  for (const node_id id : {independent[0], independent[1], surplus->id}) complete(id);
  EXPECT_EQ(sent_ids(), ids{chain[6]->id});
}

TEST_F(graph, a_failure_is_acknowledged_and_reported_for_all_that_needs_it) {
  const node_ref failing = kernel();
  const node_ref held = hold({failing});
  const node_ref unsent = kernel({held});
  complete(failing->id, v1::OUTCOME_DRIVER_ERROR);
  EXPECT_TRUE(held->has_failed() && unsent->has_failed());
  EXPECT_EQ(sent_ids(), ids{failing->id});
  EXPECT_EQ(worker->other_entries.at(0).acknowledge_failure(), common::raw(failing->id));
  EXPECT_EQ(process.take_errors(*queue).size(), 3U);
}

TEST_F(graph, a_marker_goes_to_the_worker_only_behind_unfinished_commands) {
  EXPECT_TRUE(add({.work = marker_on(through)})->has_succeeded());
  const node_ref first = kernel();
  const node_ref marker = add({.work = marker_on(through)}, {first});
  const node_ref last = kernel({marker});
  EXPECT_EQ(sent_ids(), (ids{first->id, marker->id, last->id}));
}

TEST_F(graph, the_host_gets_only_the_bytes_that_it_reads_and_the_download_follows_the_writer) {
  const auto data = buffer(4096, storage::ordering::by_use);
  const node_ref writer = kernel({}, {{data, {0, 4096}, use_kind::overwrite}});
  const node_ref reader = hold({}, {{data, {128, 64}, use_kind::read}});
  const wire::node download = sent().at(1);
  EXPECT_EQ(download.after, ids{writer->id});
  const auto& moved = std::get<wire::transfer>(download.work);
  EXPECT_TRUE(moved.way == wire::direction::download && moved.offset == 128 && moved.size == 64);
  complete(writer->id);
  EXPECT_EQ(reader->status, node_status::waiting);
  complete(download.id);
  EXPECT_EQ(reader->status, node_status::running);
}

TEST_F(graph, a_small_read_holds_no_kernel_back_and_ends_with_its_bytes_in_place) {
  const auto data = buffer(64);
  int value = 0;
  const node_ref first = kernel();
  const node_ref read = transfer(wire::direction::download, data, value, {first});
  const node_ref last = kernel({read});
  EXPECT_EQ(sent_ids(), (ids{first->id, read->id, last->id}));
  *staged = 7;
  complete(first->id);
  complete(read->id);
  EXPECT_EQ(value, 7);
}

TEST_F(graph, a_small_read_that_fails_leaves_the_programs_memory_alone) {
  int value = 1;
  const node_ref read = transfer(wire::direction::download, buffer(64), value, {});
  *staged = 7;
  complete(read->id, v1::OUTCOME_DRIVER_ERROR);
  EXPECT_EQ(value, 1);
}

TEST_F(graph, a_small_write_takes_its_bytes_at_once_unless_a_predecessor_may_change_them) {
  const auto data = buffer(64);
  int value = 1;
  int other = 2;
  const node_ref read = transfer(wire::direction::download, data, value, {kernel()});
  int* const read_into = staged;
  const node_ref unrelated = transfer(wire::direction::upload, data, other, {read});
  EXPECT_EQ(*staged, 2);
  const node_ref write = transfer(wire::direction::upload, data, value, {unrelated});
  const ids early = sent_ids();
  EXPECT_EQ(early.back(), unrelated->id);
  *read_into = 7;
  for (const node_id id : early) complete(id);
  EXPECT_EQ(sent_ids(), ids{write->id});
  EXPECT_EQ(*staged, 7);

  const node_ref held = hold();
  transfer(wire::direction::upload, data, other, {held});
  other = 3;
  process.end_hold(*held);
  EXPECT_EQ(*staged, 3);
}

TEST_F(graph, the_staging_ring_refuses_when_it_is_full_and_never_gives_bytes_out_twice) {
  std::deque<staging_ring::space> taken;
  int refusals = 0;
  for (int round = 0; round < 200; ++round) {
    constexpr std::size_t size = 50'001;
    std::optional<staging_ring::space> next = through->staging.take(through, size);
    if (!next) {
      ++refusals;
      ASSERT_GE(taken.size(), 19U);
      for (int count = 0; count < 3; ++count) taken.pop_front();
      continue;
    }
    for (const staging_ring::space& other : taken) ASSERT_FALSE(overlap({other.data, size}, {next->data, size}));
    taken.push_back(std::move(*next));
  }
  EXPECT_GT(refusals, 10);
}

TEST_F(graph, a_released_buffer_serves_the_next_of_its_size_class_once_its_last_node_has_ended) {
  const node_ref user = kernel({}, {{buffer(100'000), {0, 4}, use_kind::modify}});
  const auto second = buffer(100'000);
  EXPECT_EQ(calls->buffers_created, 2);
  complete(user->id);
  const std::uint64_t spare = worker->other_entries.back().set_aside().buffer();
  const auto other_class = buffer(50'000);
  EXPECT_EQ(common::raw(buffer(100'001)->known_id(through->serial)), spare);
  EXPECT_EQ(calls->buffers_created, 3);
  EXPECT_EQ(worker->other_entries.at(1).reuse().used_size(), 100'001U);

  EXPECT_FALSE(process.trim(common::clock::time_point::max()));
  EXPECT_EQ(worker->other_entries.back().release_buffer(), spare);
}

TEST_F(graph, a_spare_that_the_worker_has_taken_back_is_neither_used_nor_released) {
  buffer(4096);
  worker->spare_ticket(worker->other_entries.back().set_aside().slot()) = 0;
  worker->layout->spares_refused = 1;
  const std::uint64_t next = common::raw(buffer(4096)->known_id(through->serial));
  EXPECT_EQ(calls->buffers_created, 2);
  ASSERT_EQ(worker->other_entries.size(), 2U);
  EXPECT_EQ(worker->other_entries.back().release_buffer(), next);
}

TEST_F(graph, a_new_worker_is_sent_what_the_last_had_not_started_and_what_it_abandoned_fails) {
  const node_ref abandoned = kernel();
  const node_ref unstarted = kernel();
  const node_ref follower = kernel({unstarted});
  v1::Handover message;
  message.add_abandoned()->set_node(common::raw(abandoned->id));
  {
    const runtime::transaction leaving{process};
    pause_link(leaving.graph(), *through);
    take_handover(leaving.graph(), *through, message, {common::error_code::device_lost});
  }
  const node_ref newcomer = kernel();
  {
    const runtime::transaction arriving{process};
    through->remote->arrive(connect());
    resume_link(arriving.graph(), *through);
  }
  EXPECT_TRUE(abandoned->has_failed());
  EXPECT_EQ(sent_ids(), (ids{unstarted->id, follower->id, newcomer->id}));
}

TEST_F(graph, a_long_copy_is_made_without_the_mutex) {
  std::future<void> other_thread;
  const auto copy = [&] {
    other_thread = std::async(std::launch::async, [&] { const runtime::transaction entering{process}; });
    EXPECT_EQ(other_thread.wait_for(std::chrono::seconds{30}), std::future_status::ready);
  };
  EXPECT_TRUE(add({.work = copy_work{copy, brief_copy_size}})->has_succeeded());
  EXPECT_TRUE(other_thread.valid());
}

}  // namespace
}  // namespace clmux::detail
