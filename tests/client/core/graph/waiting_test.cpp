#include <future>
#include <thread>

#include "tests/client/core/graph/fake_link.hpp"
#include "tests/support/process.hpp"

namespace clmux::detail {
namespace {

class waiting : public with_fake_link {
 protected:
  /// Returns once that thread is waiting for the worker.
  template <typename Wait>
  std::future<bool> in_other_thread(Wait wait) {
    const auto watchers = [this] { return process.mutex().run_locked([this] { return through->watchers; }); };
    const std::size_t before = watchers();
    std::future<bool> done = std::async(std::launch::async, wait);
    EXPECT_TRUE(test::eventually([&] { return watchers() > before; }));
    return done;
  }

  static runtime::deadline patience() { return common::clock::now() + test::patience; }
};

TEST_F(waiting, gives_up_at_its_deadline_and_the_node_goes_on) {
  const node_ref running = kernel();
  EXPECT_FALSE(wait_for_end(process, *running, common::clock::now() + std::chrono::milliseconds{1}));
  announce({common::raw(running->id)});
  EXPECT_TRUE(wait_for_end(process, *running, common::clock::now()));
}

TEST_F(waiting, a_waiter_is_woken_by_the_worker_itself_and_does_the_work_that_is_due) {
  const node_ref running = kernel();
  const node_ref after = add({}, {running});
  std::future<bool> done = in_other_thread([&] { return wait_for_end(process, *after, patience()); });
  EXPECT_FALSE(process.mutex().run_locked([&] { return worker->wants_notice; }));
  announce({common::raw(running->id)});
  EXPECT_TRUE(done.get());
}

TEST_F(waiting, a_waiter_that_leaves_hands_the_watch_back_to_the_librarys_thread) {
  const node_ref first = kernel();
  add({}, {kernel()});
  std::future<bool> done = in_other_thread([&] { return wait_for_end(process, *first, patience()); });
  announce({common::raw(first->id)});
  EXPECT_TRUE(done.get());
  EXPECT_TRUE(worker->wants_notice);
}

TEST_F(waiting, a_waiter_hears_of_an_end_on_the_host_though_it_watches_the_worker) {
  kernel();
  const node_ref held = hold();
  std::future<bool> done = in_other_thread([&] { return wait_for_end(process, *held, patience()); });
  process.end_hold(*held);
  EXPECT_TRUE(done.get());
}

TEST_F(waiting, a_wait_for_a_queue_does_not_include_later_commands) {
  const node_ref earlier = kernel();
  std::future<bool> done = in_other_thread([&] { return wait_for_group(process, *queue, patience()); });
  const node_ref later = kernel();
  announce({common::raw(earlier->id)});
  EXPECT_TRUE(done.get());
  EXPECT_FALSE(later->has_ended());
}

TEST_F(waiting, whoever_sees_a_node_end_knows_that_what_it_held_has_been_released) {
  worker->layout->spares_refused = 1;
  for (std::size_t round = 1; round <= 200; ++round) {
    const node_ref user = kernel({}, {{buffer(64), {0, 64}, use_kind::modify}});
    const std::jthread reaper{[&] { complete(user->id); }};
    while (!user->has_ended()) std::this_thread::yield();
    ASSERT_EQ(process.mutex().run_locked([&] { return worker->other_entries.size(); }), round);
  }
}

TEST_F(waiting, an_allocation_waits_for_dropped_buffers_only_if_they_will_end_by_themselves) {
  const auto use_dropped = [&](const std::vector<node_ref>& needs) {
    const auto data = buffer(64);
    data->abandon();
    return kernel(needs, {{data, {0, 64}, use_kind::modify}});
  };
  const node_ref unrelated = kernel();
  EXPECT_FALSE(wait_for_garbage(process));
  const node_ref user = use_dropped({});
  std::future<bool> done = in_other_thread([&] { return wait_for_garbage(process); });
  announce({common::raw(user->id)});
  EXPECT_TRUE(done.get());

  complete(unrelated->id);
  use_dropped({hold()});
  EXPECT_FALSE(wait_for_garbage(process));
}

TEST_F(waiting, a_queue_that_its_last_node_kept_alive_is_destroyed_without_the_mutex) {
  bool was_free = false;
  std::shared_ptr<node_group> dropped{new node_group, [&](node_group* group) {
                                        delete group;
                                        std::thread{[&] { const runtime::transaction entering{process}; }}.join();
                                        was_free = true;
                                      }};
  const node_ref last = add({.work = device_work{through, wire::launch{}}, .group = dropped.get()});
  dropped.reset();
  EXPECT_FALSE(was_free);
  complete(last->id);
  EXPECT_TRUE(was_free);
}

}  // namespace
}  // namespace clmux::detail
