// Buffers and accessors: construction, write-back, parts, and what is moved.

#include <unistd.h>

#include <list>
#include <span>

#include "tests/integration/library/fixture.hpp"

namespace clmux::test {
namespace {

using write_back = library_test;
using accessors = library_test;

TEST_F(write_back, a_buffer_of_mutable_memory_waits_for_its_commands_and_writes_back) {
  words by_pointer = counting(1000);
  words by_container = counting(1000, 5);
  {
    buffer first{by_pointer.data(), range{by_pointer.size()}};
    buffer second{by_container};
    buffer<word> slow = buffer_of({1});
    const event delay = launch(q, spin, slow, rounds_for(50ms));
    launch(q, advance, first, word{1}, {delay});
    launch(q, advance, second, word{2}, {delay});
  }
  EXPECT_EQ(by_pointer, advanced(counting(1000), 1));
  EXPECT_EQ(by_container, advanced(counting(1000, 5), 2));
}

TEST_F(write_back, happens_when_the_last_copy_goes_and_in_every_dimension) {
  words values = counting(24);
  std::optional<buffer<word, 3>> last;
  {
    buffer<word, 3> cube{values.data(), range{2, 3, 4}};
    last = cube;
  }
  host_accessor{*last}[1][2][3] = 99;
  EXPECT_EQ((host_accessor{*last}[id{1, 0, 2}]), 14U);
  last.reset();
  words expected = counting(24);
  expected.back() = 99;
  EXPECT_EQ(values, expected);
}

TEST_F(write_back, is_covered_by_the_queues_wait_when_a_host_task_held_the_last_copy) {
  for (word round = 1; round <= 200; ++round) {
    word value = 0;
    gate start;
    {
      buffer<word> data{&value, range{1}};
      q.submit([&](handler& group) {
        group.host_task([data, round, pass = start.waiter(), out = accessor{data, group}] { pass(), out[0] = round; });
      });
    }
    start.open();
    q.wait();
    ASSERT_EQ(value, round);
  }
}

TEST_F(write_back, a_buffer_that_dies_inside_its_command_group_is_refused) {
  words values{1};
  const auto describe = [&](handler& group) {
    buffer inside{values};
    group.set_args(accessor{inside, group}, word{1});
    group.single_task(advance);
  };
  EXPECT_TRUE(throws(errc::invalid, [&] { q.submit(describe); }, {"outside the command group"}));
}

TEST_F(write_back, a_buffer_takes_over_a_unique_pointer) {
  buffer<word> data{std::make_unique<word>(2), range{1}};
  launch(q, advance, data, word{1});
  EXPECT_EQ(contents(data), words{7});
}

TEST_F(write_back, const_memory_and_iterators_are_never_written) {
  words values = counting(10);
  std::list<word> listed{values.begin(), values.end()};
  {
    buffer<word> from_const{std::as_const(values).data(), range{10}};
    buffer from_iterators{listed.begin(), listed.end()};
    listed.front() = 50;
    for (buffer<word>* data : {&from_const, &from_iterators}) {
      launch(q, advance, *data, word{1});
      EXPECT_EQ(contents(*data), advanced(counting(10), 1));
    }
  }
  EXPECT_EQ(values, counting(10));
  EXPECT_EQ(listed.back(), 9U);
}

TEST_F(write_back, a_shared_pointer_is_kept_alive_and_written_if_the_program_still_holds_it) {
  const std::shared_ptr<word[]> kept{new word[2]{1, 2}};
  std::shared_ptr<word[]> dropped{new word[2]{3, 4}};
  const std::weak_ptr<word[]> watcher = dropped;
  {
    buffer<word> first{kept, range{2}};
    buffer<word> second{dropped, range{2}};
    dropped.reset();
    launch_add(q, add, first, second, first);
  }
  EXPECT_EQ(words(kept.get(), kept.get() + 2), (words{4, 6}));
  EXPECT_TRUE(eventually([&] { return watcher.expired(); }));
}

TEST_F(write_back, set_final_data_redirects_or_cancels_it) {
  const auto run = [&](const std::function<void(buffer<word>&)>& redirect) {
    words origin{1, 2};
    {
      buffer data{origin};
      redirect(data);
      launch(q, advance, data, word{1});
    }
    return origin;
  };
  words pointed(2);
  words appended;
  const std::shared_ptr<word[]> shared{new word[2]{}};
  EXPECT_EQ(run([&](auto& data) { data.set_final_data(pointed.data()); }), (words{1, 2}));
  EXPECT_EQ(run([&](auto& data) { data.set_final_data(std::back_inserter(appended)); }), (words{1, 2}));
  EXPECT_EQ(run([&](auto& data) { data.set_final_data(std::weak_ptr{shared}); }), (words{1, 2}));
  EXPECT_EQ(run([&](auto& data) { data.set_final_data(std::weak_ptr<word[]>{}); }), (words{1, 2}));
  EXPECT_EQ(run([&](auto& data) { data.set_final_data(nullptr); }), (words{1, 2}));
  EXPECT_EQ(pointed, (words{4, 7}));
  EXPECT_EQ(appended, (words{4, 7}));
  EXPECT_EQ(shared[1], 7U);

  EXPECT_EQ(run([](auto& data) { data.set_write_back(false); }), (words{1, 2}));
  EXPECT_EQ(run([](auto& data) { data.set_write_back(false), data.set_write_back(); }), (words{4, 7}));
}

TEST_F(write_back, a_buffer_with_no_memory_of_the_program_writes_to_its_final_data_only_if_it_was_written) {
  words written(3);
  words untouched{8, 8, 8};
  {
    buffer<word> filled{3};
    filled.set_final_data(written.data());
    q.fill(accessor{filled, write_only}, word{5});
    buffer<word> only_read = buffer_of({1, 2, 3});
    only_read.set_final_data(untouched.data());
    launch_add(q, add, only_read, filled, filled);
  }
  EXPECT_EQ(written, (words{6, 7, 8}));
  EXPECT_EQ(untouched, (words{8, 8, 8}));
}

TEST_F(write_back, update_host_refreshes_the_memory_while_the_buffer_lives) {
  words values = counting(100);
  buffer data{values};
  launch(q, advance, data, word{1});
  q.update_host(accessor{data, read_only}).wait();
  EXPECT_EQ(values, advanced(counting(100), 1));
}

TEST_F(write_back, one_that_is_lost_is_reported_to_the_queue_that_last_wrote) {
  words values{1, 2};
  {
    buffer data{values};
    fail_writing(data, "spilt");
    EXPECT_TRUE(reported("spilt", 1, 0));
  }
  EXPECT_TRUE(reported("spilt", 0, 1));
  EXPECT_EQ(values, (words{1, 2})) << "what a failed command left must not pass for a result";
}

TEST_F(write_back, a_sub_buffer_keeps_its_parent_alive_and_changes_only_its_part) {
  const std::size_t unit = aligned_words();
  words values(unit * 3, 1);
  {
    std::optional<buffer<word>> parent{values};
    buffer<word> middle{*parent, id{unit}, range{unit}};
    EXPECT_TRUE(middle.is_sub_buffer() && !parent->is_sub_buffer());
    parent.reset();
    launch(q, advance, middle, word{1});
  }
  words expected(unit * 3, 1);
  std::fill_n(&expected[unit], unit, 4);
  EXPECT_EQ(values, expected);
}

TEST_F(accessors, disjoint_sub_buffers_do_not_wait_for_each_other_and_overlapping_ones_do) {
  const std::size_t unit = aligned_words();
  buffer<word> parent = buffer_of(words(unit * 3, 1));
  buffer<word> first{parent, id{0}, range{unit * 2}};
  buffer<word> last{parent, id{unit * 2}, range{unit}};
  buffer<word> middle{parent, id{unit}, range{unit}};
  {
    const host_accessor held{first};
    const event overlapping = launch(q, advance, middle, word{1});
    launch(q, advance, last, word{2}).wait();
    EXPECT_FALSE(overlapping.wait_for(glance));
    held[unit] = 10;
  }
  const words result = contents(parent);
  EXPECT_EQ((words{result[0], result[unit], result[unit + 1], result[unit * 2]}), (words{1, 31, 4, 5}));
}

TEST_F(accessors, a_sub_buffer_must_be_in_bounds_contiguous_and_not_nested) {
  buffer<word> line{16};
  buffer<word, 2> grid{range{4, 4}};
  buffer<word> half{line, id{0}, range{8}};
  const auto cut = [](auto& parent, auto offset, auto extent) {
    return [&parent, offset, extent] { const std::decay_t<decltype(parent)> part{parent, offset, extent}; };
  };
  EXPECT_TRUE(throws(errc::invalid, cut(line, id{9}, range{8})));
  EXPECT_TRUE(throws(errc::invalid, cut(line, id{SIZE_MAX}, range{2})));
  EXPECT_TRUE(throws(errc::invalid, cut(grid, id{0, 0}, range{2, 2})));
  EXPECT_TRUE(throws(errc::invalid, cut(half, id{0}, range{4})));
  EXPECT_NO_THROW(cut(grid, id{1, 0}, range{2, 4})());
  EXPECT_NO_THROW(cut(grid, id{3, 1}, range{1, 2})());
}

TEST_F(accessors, a_misaligned_sub_buffer_serves_the_host_but_not_a_kernel) {
  buffer<word> parent = buffer_of(counting(8));
  buffer<word> odd{parent, id{1}, range{2}};
  EXPECT_TRUE(throws(errc::invalid, [&] { launch(q, advance, odd, word{1}); }));
  EXPECT_EQ(contents(odd), (words{1, 2}));
}

TEST_F(accessors, misuse_throws_and_adds_no_command) {
  buffer<word> data{8};
  buffer<word> shorter{4};
  const auto submitting = [&](const std::function<void(handler&)>& describe) {
    return [this, describe] { q.submit(describe); };
  };
  EXPECT_TRUE(throws(errc::invalid, [&] { const host_accessor view{data, range{4}, id{5}}; }));
  EXPECT_TRUE(throws(errc::invalid, [&] { const host_accessor view{data, read_only, no_init}; }));
  EXPECT_TRUE(throws(errc::invalid, submitting([&](handler& group) { const accessor view{data, group, range{9}}; })));
  EXPECT_TRUE(throws(errc::invalid, submitting([&](handler& group) {
                       group.copy(accessor{data, group, read_only}, accessor{shorter, group, write_only});
                     })));
  EXPECT_TRUE(throws(errc::invalid, [&] { data.reinterpret<word, 2>(range{3, 3}); }));
  EXPECT_TRUE(q.khr_empty());
}

TEST_F(accessors, a_buffer_larger_than_memory_fails_naming_its_size_and_a_small_one_then_works) {
  try {
    buffer<word> vast{std::size_t{1} << 46};
    q.fill(accessor{vast, write_only}, word{1});
    ADD_FAILURE() << "256 TiB were granted";
  } catch (const exception& failure) {
    EXPECT_TRUE(failure.code() == errc::memory_allocation || failure.code() == errc::limit_exceeded) << failure.what();
    EXPECT_TRUE(mentions(failure.what(), {"256"}));
  }
  EXPECT_THROW((buffer<word, 2>{range{SIZE_MAX / 2, 4}}), exception) << "its size overflows";
  buffer<word> little{2};
  q.fill(accessor{little, write_only}, word{1});
  EXPECT_EQ(contents(little), (words{1, 1}));
}

TEST_F(accessors, a_ranged_accessor_indexes_from_its_offset_but_a_kernel_sees_the_start) {
  buffer<word> data = buffer_of(counting(6));
  q.submit([&](handler& group) {
    group.set_args(accessor{data, group, range{2}, id{3}}, word{0});
    group.parallel_for(nd_range<1>{2, 1, 3}, advance);
  });
  q.submit([&](handler& group) {
    group.host_task([view = accessor{data, group, range{2}, id{1}, read_write_host_task}] { view[0] = view[1] * 50; });
  });
  EXPECT_EQ(contents(data), (words{0, 100, 2, 9, 12, 5}));
  const host_accessor tail{data, range{2}, id{4}, read_only};
  EXPECT_EQ(tail[0], 12U);
  EXPECT_EQ(tail.get_pointer()[1], 100U);
}

TEST_F(accessors, write_only_keeps_old_contents_and_no_init_keeps_those_outside_its_range) {
  const kernel locate = common_kernel(q, "locate");
  for (const property_list& properties : {property_list{}, property_list{no_init}}) {
    buffer<word> data = buffer_of({7, 7, 7, 7});
    q.submit([&](handler& group) {
      group.set_arg(0, accessor{data, group, range{2}, write_only, properties});
      group.parallel_for(range{2}, locate);
    });
    host_accessor{data, range{1}, id{3}, write_only, properties}[0] = 9;
    EXPECT_EQ(contents(data), (words{0, 1, 7, 9}));
  }
}

TEST_F(accessors, a_placeholder_serves_many_command_groups_once_each_requires_it) {
  buffer<word> data = buffer_of({1, 2});
  const accessor placeholder{data};
  EXPECT_TRUE(placeholder.is_placeholder());
  const auto submit = [&](word term, bool required) {
    q.submit([&](handler& group) {
      if (required) group.require(placeholder);
      group.set_args(placeholder, term);
      group.parallel_for(range{2}, advance);
    });
  };
  submit(1, true);
  EXPECT_TRUE(throws(errc::kernel_argument, [&] { submit(5, false); }, {"require"}));
  submit(2, true);
  EXPECT_EQ(contents(data), advanced(advanced({1, 2}, 1), 2));
}

TEST_F(accessors, copies_and_fills_act_on_boxes) {
  words values = counting(12);
  buffer<word, 2> grid{values.data(), range{3, 4}};
  buffer<word> line = buffer_of(words(5, 50));
  const words patch{70, 71, 72};
  words column(3);
  q.copy(accessor{grid, range{2, 2}, id{1, 1}, read_only}, accessor{line, write_only});
  q.fill(accessor{grid, range{2, 2}, id{0, 2}, write_only}, word{60});
  q.copy(patch.data(), accessor{grid, range{3, 1}, id{0, 0}, write_only});
  q.copy(accessor{grid, range{3, 1}, id{0, 2}, read_only}, column.data()).wait();
  EXPECT_EQ(column, (words{60, 60, 10}));
  EXPECT_EQ(contents(line), (words{5, 6, 9, 10, 50}));
  EXPECT_EQ(contents(grid), (words{70, 1, 60, 60, 71, 5, 60, 60, 72, 9, 10, 11}));
}

TEST_F(accessors, a_copy_keeps_a_shared_pointer_alive_until_it_has_run) {
  buffer<word> data{2};
  std::shared_ptr<word[]> source{new word[2]{3, 4}};
  const std::weak_ptr<word[]> watcher = source;
  gate start;
  const event held = start.hold(q);
  q.submit([&](handler& group) {
    group.depends_on(held);
    group.copy(source, accessor{data, group, write_only});
  });
  source.reset();
  EXPECT_FALSE(watcher.expired());
  start.open();
  EXPECT_EQ(contents(data), (words{3, 4}));
  EXPECT_TRUE(eventually([&] { return watcher.expired(); }));
}

TEST_F(accessors, a_reinterpreted_buffer_is_the_same_bytes_in_the_same_order_of_commands) {
  buffer<word> data = buffer_of({0x01010101, 0x02020202});
  auto bytes = data.reinterpret<std::uint8_t>();
  EXPECT_EQ(bytes.size(), 8U);
  launch(q, advance, data, word{0});
  q.fill(accessor{bytes, range{3}, id{3}, write_only}, std::uint8_t{0x10});
  launch(q, advance, data, word{0});
  EXPECT_EQ(contents(data.reinterpret<word, 2>(range{2, 1})), (words{0x30090909, 0x12123030}));
}

TEST_F(accessors, readers_share_a_buffer_and_a_writer_waits_for_them) {
  buffer<word> data = buffer_of({1});
  buffer<word> sum{1};
  {
    const host_accessor first{data, read_only};
    const host_accessor second{data, read_only};
    launch_add(q, add, data, data, sum).wait();
    EXPECT_FALSE(launch(q, advance, data, word{1}).wait_for(glance));
    EXPECT_EQ(first[0] + second[0], contents(sum).at(0));
  }
  EXPECT_EQ(contents(data), words{4});
}

TEST_F(accessors, thousands_of_live_buffers_keep_their_own_contents) {
  {
    std::vector<buffer<word>> buffers;
    for (word number = 0; number < 4000; ++number) {
      launch(q, advance, buffers.emplace_back(buffer_of({number, 1})), number);
    }
    word number = 0;
    for (const auto& each : buffers) {
      ASSERT_EQ(contents(each), advanced({number, 1}, number));
      ++number;
    }
  }
  EXPECT_TRUE(workers_become_empty());
}

class transfers : public library_test {
 protected:
  static constexpr std::size_t count = 1 << 18;
  static constexpr std::uint64_t size = count * sizeof(word);

  /// Whether this much has moved since the last call. In place, nothing may.
  testing::AssertionResult moved(std::uint64_t up, std::uint64_t down) {
    q.wait();
    const auto before = std::exchange(m_totals, totals());
    const std::pair actual{m_totals.first - before.first, m_totals.second - before.second};
    if (actual == (in_place() ? decltype(actual){} : std::pair{up, down})) return testing::AssertionSuccess();
    return testing::AssertionFailure() << actual.first << " bytes went up and " << actual.second << " came down";
  }

 private:
  static std::pair<std::uint64_t, std::uint64_t> totals() {
    return {session_total("uploaded_bytes", ::getpid()), session_total("downloaded_bytes", ::getpid())};
  }

  std::pair<std::uint64_t, std::uint64_t> m_totals = totals();
};

TEST_F(transfers, only_what_is_stale_moves_and_in_place_nothing_does) {
  buffer<word> in = buffer_of(counting(count));
  buffer<word> out = buffer_of(words(count));
  launch_add(q, add, in, in, out);
  EXPECT_TRUE(moved(size, 0)) << "no_init needs no upload";
  launch_add(q, add, in, in, out);
  launch(q, advance, out, word{1});
  EXPECT_EQ(contents(in), counting(count));
  EXPECT_TRUE(moved(0, 0)) << "reading leaves both sides current";
  EXPECT_EQ(contents(out).at(2), 13U);
  EXPECT_EQ(contents(out).at(3), 19U);
  EXPECT_TRUE(moved(0, size));
  launch(q, advance, out, word{1});
  host_accessor{out, write_only, no_init}[0] = 1;
  EXPECT_TRUE(moved(0, 0)) << "no_init needs no download";
}

TEST_F(transfers, a_copy_to_the_device_is_complete_only_once_it_is_there) {
  const words values = counting(count);
  buffer<word> data{range{count}};
  q.copy(values.data(), accessor{data, write_only, no_init});
  EXPECT_TRUE(moved(size, 0));
  launch(q, advance, data, word{1});
  EXPECT_TRUE(moved(0, 0));
}

TEST_F(transfers, a_sub_buffer_moves_only_its_own_bytes) {
  buffer<word> data = buffer_of(counting(count));
  buffer<word> quarter{data, id{count / 2}, range{count / 4}};
  launch(q, advance, data, word{0});
  EXPECT_TRUE(moved(size, 0));
  host_accessor{quarter}[0] = 1;
  EXPECT_TRUE(moved(0, size / 4));
  launch(q, advance, data, word{0});
  EXPECT_TRUE(moved(size / 4, 0));
  EXPECT_EQ(contents(data).at(count / 2), 3U);
}

TEST_F(transfers, a_buffer_of_many_pieces_arrives_whole_in_both_directions) {
  constexpr std::size_t many = (std::size_t{70} << 20) / sizeof(word) + 3;
  buffer<word> data = buffer_of(counting(many));
  buffer<word> slow = buffer_of({1});
  launch(q, advance, data, word{1}, {launch(q, spin, slow, rounds_for(20ms))});
  EXPECT_TRUE(contents(data) == advanced(counting(many), 1));
}

TEST_F(transfers, they_overlap_a_kernel_of_the_same_process_before_and_after_their_memory_is_pinned) {
  constexpr std::size_t length = 10'000'000;
  buffer<word> large{length};
  buffer<word> slow = buffer_of({1});
  for (word round = 0; round < 2; ++round) {
    // However slow the machine, some kernel is long enough, unless transfers wait for kernels.
    bool overlapped = false;
    for (duration time = 250ms; !overlapped && time < 30s; time *= 3) {
      const words values = counting(length, round);
      std::ranges::copy(values, host_accessor{large, write_only, no_init}.get_pointer());
      const event running = launch(q, spin, slow, rounds_for(time));
      q.submit([&](handler& group) {
        group.set_args(accessor{large, group}, word{0});
        group.single_task(advance);
      });
      const host_accessor back{large, read_only};
      overlapped = !is_complete(running);
      EXPECT_EQ(back[0], 3 * round);
      EXPECT_TRUE(std::equal(values.begin() + 1, values.end(), back.get_pointer() + 1));
      running.wait();
    }
    EXPECT_TRUE(overlapped);
  }
}

TEST_F(accessors, hundreds_of_overlapping_sub_buffers_come_and_go) {
  constexpr std::size_t origins = 600;
  words expected = counting((origins + 3) * aligned_words());
  buffer<word> data = buffer_of(expected);
  for (std::size_t step = 0; step < origins; ++step) {
    const std::size_t first = (step * 7 % origins) * aligned_words();
    const std::size_t length = (1 + step % 3) * aligned_words();
    buffer<word> part{data, id{first}, range{length}};
    const event done = launch(q, advance, part, word{1});
    if (step % 5 == 0) done.wait();
    for (word& value : std::span{expected}.subspan(first, length)) value = value * 3 + 1;
  }
  EXPECT_EQ(contents(data), expected);
}

}  // namespace
}  // namespace clmux::test
