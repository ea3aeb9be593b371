#include <numeric>
#include <sstream>

#include "tests/integration/fpga/fixture.hpp"

namespace clmux::test {
namespace {

using location = property::buffer::buffer_location;
using property::buffer::mem_channel;
using places = std::vector<std::uint32_t>;

constexpr std::size_t mib = 1U << 20U;
constexpr std::size_t mib_of_words = mib / sizeof(int);
constexpr std::size_t count = 1000;

std::vector<int> counting_from(int first) {
  std::vector<int> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

buffer<int> counting_buffer(const property_list& properties = {}) {
  const std::vector<int> values = counting_from(0);
  return {values.begin(), values.end(), properties};
}

class placement : public on_board {
 protected:
  void TearDown() override {
    on_board::TearDown();
    if (board) {
      EXPECT_EQ(seen().migrations.size(), 0U);
    }
  }

  /// The board is no larger than its configuration says, so that any excess is a violation.
  void start_configured() {
    start(R"([[device]]
             locations = [{ id = 0, name = "DDR", size = "64 MiB" }, { id = 1, name = "HBM", size = "8 MiB" }])",
          {.memories = {{"DDR", 64 * mib}, {"HBM", 8 * mib}}});
  }

  /// Where the driver has allocated, oldest first.
  [[nodiscard]] places allocated() const {
    places found;
    for (const auto& each : seen().allocations) found.push_back(each.location);
    return found;
  }

  void expect_one_allocation_asked_for_in(std::uint32_t wanted) const {
    const board_journal journal = seen();
    ASSERT_EQ(allocated(), places{wanted});
    EXPECT_EQ(journal.buffers.at(journal.allocations[0].buffer).location, wanted);
    EXPECT_EQ(journal.retargetings.size(), 0U);
  }

  void copy_in(buffer<int>& data, const std::vector<int>& values) {
    q.submit([&](handler& h) { h.copy(values.data(), accessor{data, h, write_only, no_init}); }).wait();
  }
};

TEST_F(placement, l_a_buffers_location_reaches_the_driver_at_its_first_allocation) {
  start();
  buffer<int> data = counting_buffer(location{1});
  ASSERT_TRUE(data.has_property<location>());
  EXPECT_EQ(data.get_property<location>().get_buffer_location(), 1);
  EXPECT_FALSE(data.has_property<mem_channel>());
  EXPECT_TRUE(throws(errc::invalid, [&] { (void)data.get_property<mem_channel>(); }));
  add(q, get("add_in_hbm"), data, 5);
  add(q, get("add_in_hbm"), data, 2);
  EXPECT_EQ(contents(data), counting_from(7));
  expect_one_allocation_asked_for_in(1);
}

TEST_F(placement, l_the_first_accessors_compile_time_location_places_the_buffer) {
  start();
  buffer<int> data = counting_buffer();
  const kernel code = get("add_in_hbm");
  q.submit([&](handler& h) {
    const accessor view{data, h, read_write, ext::oneapi::accessor_property_list{ext::intel::buffer_location<1>}};
    EXPECT_TRUE(view.has_property<location>());
    EXPECT_EQ(view.get_property<location>(), buffer_location<1>);
    h.set_args(view, 5);
    h.parallel_for(range{count}, code);
  });
  add(q, code, data, 2);
  EXPECT_EQ(contents(data), counting_from(7));
  expect_one_allocation_asked_for_in(1);
}

TEST_F(placement, l_malloc_device_takes_a_location) {
  start();
  device_words data{q, count, property::usm::buffer_location{1}};
  q.parallel_for(range{count}, get("add_in_hbm"), data.get(), 5).wait();
  EXPECT_EQ(data.read(), std::vector<int>(count, 5));
  expect_one_allocation_asked_for_in(1);
}

TEST_F(placement, l_with_no_location_the_first_kernel_decides_even_after_a_copy_or_a_fill) {
  start();
  buffer<int> initialised = counting_buffer();
  buffer<int> copied{range{count}};
  buffer<int> filled{range{count}};
  buffer<int> plain = counting_buffer();
  copy_in(copied, counting_from(10));
  q.submit([&](handler& h) { h.fill(accessor{filled, h, write_only}, 20); }).wait();
  device_words pointed{q, count};
  EXPECT_EQ(allocated(), places{});

  for (buffer<int>* data : {&initialised, &copied, &filled}) add(q, get("add_in_hbm"), *data, 1).wait();
  q.parallel_for(range{count}, get("add_in_hbm"), pointed.get(), 1).wait();
  add(q, get("add"), plain, 1).wait();
  EXPECT_EQ(contents(initialised), counting_from(1));
  EXPECT_EQ(contents(copied), counting_from(11));
  EXPECT_EQ(contents(filled), std::vector<int>(count, 21));
  EXPECT_EQ(pointed.read(), std::vector<int>(count, 1));
  EXPECT_EQ(contents(plain), counting_from(1));
  EXPECT_EQ(allocated(), (places{1, 1, 1, 1, 0}));
}

TEST_F(placement, g12_after_a_copy_an_accessor_places_the_buffer_once_and_another_location_throws) {
  start();
  buffer<int> data{range{count}};
  copy_in(data, counting_from(0));
  add(q, get("add_in_hbm"), data, 5, location{1});
  EXPECT_TRUE(throws(errc::invalid, [&] { add(q, get("add"), data, 1, location{0}); }, {"location 1", "location 0"}));
  add(q, get("add_in_hbm"), data, 2, location{1});
  EXPECT_EQ(contents(data), counting_from(7));
  expect_one_allocation_asked_for_in(1);
  EXPECT_EQ(launches_of("add"), 0U);
}

TEST_F(placement, g12_an_accessor_cannot_overrule_the_buffers_own_location_or_a_kernels) {
  start();
  buffer<int> own = counting_buffer(location{1});
  EXPECT_TRUE(throws(errc::invalid, [&] { add(q, get("add"), own, 1, location{0}); }));
  buffer<int> followed = counting_buffer();
  add(q, get("add_in_hbm"), followed, 1);
  EXPECT_TRUE(throws(errc::invalid, [&] { add(q, get("add"), followed, 1, location{0}); }));
  EXPECT_EQ(contents(own), counting_from(0));
  EXPECT_EQ(contents(followed), counting_from(1));
  EXPECT_EQ(allocated(), places{1});
}

TEST_F(placement, l_without_the_extension_a_location_never_reaches_the_driver) {
  start({}, {.location_extension = false});
  buffer<int> data = counting_buffer({location{1}, mem_channel{2}});
  add(q, get("add"), data, 5);
  add(q, get("add"), data, 2, location{9});
  device_words pointed{q, count, location{7}};
  q.parallel_for(range{count}, get("add"), pointed.get(), 3).wait();
  EXPECT_EQ(contents(data), counting_from(7));
  EXPECT_EQ(pointed.read(), std::vector<int>(count, 3));
  EXPECT_EQ(data.get_property<location>().get_buffer_location(), 1);
  EXPECT_EQ(allocated(), (places{0, 0}));
  for (const auto& each : seen().buffers) EXPECT_FALSE(each.location || each.channel);
}

TEST_F(placement, l_any_id_passes_through_when_none_is_configured) {
  start({}, {.memories = {{"DDR", mib}, {"QDR", mib}, {"SRAM", mib}, {"HBM", mib}}});
  buffer<int> data = counting_buffer(location{3});
  add(q, get("add_in_hbm"), data, 5);
  EXPECT_EQ(contents(data), counting_from(5));
  expect_one_allocation_asked_for_in(3);
}

TEST_F(placement, l_an_id_that_is_not_configured_throws_and_names_those_that_are) {
  start_configured();
  const texts valid{"0 (DDR", "1 (HBM"};
  const kernel code = get("add");
  for (const std::int64_t id : {std::int64_t{2}, std::int64_t{-1}, (std::int64_t{1} << 32) + 1}) {
    SCOPED_TRACE(id);
    buffer<int> own = counting_buffer(location{id});
    buffer<int> plain = counting_buffer();
    EXPECT_TRUE(throws(
        errc::invalid, [&] { add(q, code, own, 1); }, valid));
    EXPECT_TRUE(throws(
        errc::invalid, [&] { add(q, code, plain, 1, location{id}); }, valid));
    EXPECT_TRUE(throws(
        errc::invalid, [&] { malloc_device<int>(count, q, location{id}); }, valid));
  }
  EXPECT_EQ(seen().buffers.size(), 0U);
  EXPECT_EQ(seen().launches, texts{});
}

TEST_F(placement, l_a_full_memory_throws_and_names_the_others) {
  start_configured();
  const texts valid{"0 (DDR", "1 (HBM"};
  const kernel code = get("add_in_hbm");
  const device_words most{q, 6 * mib_of_words, location{1}};
  const range excess{2 * mib_of_words + 1};
  buffer<int> located{excess, location{1}};
  buffer<int> following{excess};
  EXPECT_TRUE(throws(
      errc::memory_allocation, [&] { add(q, code, located, 1); }, valid));
  EXPECT_TRUE(throws(
      errc::memory_allocation, [&] { add(q, code, following, 1); }, valid));
  EXPECT_TRUE(throws(
      errc::memory_allocation, [&] { malloc_device<int>(excess.size(), q, location{1}); }, valid));
  EXPECT_EQ(allocated(), places{1});

  const device_words rest{q, 2 * mib_of_words, location{1}};
  const device_words elsewhere{q, excess.size(), location{0}};
  EXPECT_EQ(allocated(), (places{1, 1, 0}));
}

TEST_F(placement, l_memory_that_has_just_been_released_can_be_used_again_at_once) {
  start_configured();
  const kernel code = get("add_in_hbm");
  // Each round needs more than half of the memory, and no two neighbours have the same size.
  for (std::size_t round = 0; round < 12; ++round) {
    std::vector<int> values((5 + round % 3) * mib_of_words, 1);
    if (round % 2 == 0) {
      buffer<int> data{values.data(), range{values.size()}, location{1}};
      add(q, code, data, 2);
    } else {
      device_words data{q, values.size(), location{1}};
      q.parallel_for(range{values.size()}, code, data.get(), 3).wait();
      values = data.read();
    }
    ASSERT_TRUE(values.front() == 3 && values.back() == 3) << "in round " << round;
  }
}

TEST_F(placement, l_a_channel_takes_the_same_route_and_an_impossible_one_is_only_a_hint) {
  start();
  buffer<int> own = counting_buffer({location{1}, mem_channel{3}});
  buffer<int> by_accessor = counting_buffer();
  buffer<int> impossible = counting_buffer(mem_channel{99});
  EXPECT_EQ(own.get_property<mem_channel>().get_channel(), 3U);
  add(q, get("add_in_hbm"), own, 1).wait();
  add(q, get("add"), by_accessor, 1, mem_channel{2}).wait();
  add(q, get("add"), impossible, 1).wait();
  const device_words pointed{q, count, {location{0}, mem_channel{5}}};
  for (buffer<int>* data : {&own, &by_accessor, &impossible}) EXPECT_EQ(contents(*data), counting_from(1));

  const board_journal journal = seen();
  std::vector<std::optional<std::uint64_t>> channels;
  channels.reserve(journal.allocations.size());
  for (const auto& each : journal.allocations) channels.push_back(journal.buffers.at(each.buffer).channel);
  EXPECT_EQ(channels, (decltype(channels){3, 2, std::nullopt, 5}));
  EXPECT_EQ(allocated(), (places{1, 0, 0, 0}));
}

TEST_F(placement, l_status_shows_the_use_of_each_location) {
  start_configured();
  using uses = std::map<int, location_use>;
  const device_words in_ddr{q, 3 * mib_of_words, location{0}};
  {
    buffer<int> in_hbm{range{2 * mib_of_words}};
    add(q, get("add_in_hbm"), in_hbm, 1).wait();
    EXPECT_EQ(locations(), (uses{{0, {"DDR", 64 * mib, 3 * mib}}, {1, {"HBM", 8 * mib, 2 * mib}}}));
    const std::string table = run({product_path("clmuxctl"), "status"}, server->client_environment()).output;
    std::istringstream words{table};
    std::string line;
    for (std::string word; words >> word;) line += word + ' ';
    EXPECT_NE(line.find(" 0 DDR 3 MiB 64 MiB "), std::string::npos) << table;
    EXPECT_NE(line.find(" 1 HBM 2 MiB 8 MiB "), std::string::npos) << table;
  }
  const uses after{{0, {"DDR", 64 * mib, 3 * mib}}, {1, {"HBM", 8 * mib, 0}}};
  EXPECT_TRUE(eventually([&] { return locations() == after; }, deadline));
}

TEST_F(placement, l_pooled_memory_is_reused_only_in_its_own_location) {
  start_configured();
  const auto use_and_release = [&](int id) {
    {
      buffer<int> data = counting_buffer(location{id});
      add(q, get(id == 1 ? "add_in_hbm" : "add"), data, 4);
      EXPECT_EQ(contents(data), counting_from(4));
    }
    await_worker("buffers", 0);
  };
  use_and_release(1);
  await_worker("pooled_bytes", count * sizeof(int));
  for (const int id : {0, 1, 0}) use_and_release(id);
  EXPECT_EQ(allocated(), (places{1, 0}));
}

}  // namespace
}  // namespace clmux::test
