#include <random>

#include "server/device/cuda/slab_pool.hpp"
#include "tests/server/device/cuda/fake_driver.hpp"

namespace clmux::server::cuda::test {
namespace {

constexpr std::size_t mebibyte = 1 << 20;

class slabs : public fake_driver {
 protected:
  std::shared_ptr<block> take(std::uint64_t session, std::size_t size) {
    return std::static_pointer_cast<block>(create(session, size).value().memory);
  }
  common::result<device_buffer> create(std::uint64_t session, std::size_t size) {
    return pool->create_buffer(
        {.host = {static_cast<std::byte*>(nullptr), size}, .owner = common::session_id{session}});
  }
  address slab_of(const block& part) { return std::prev(mapped.upper_bound(part.start))->first; }

  std::unique_ptr<slab_pool> pool = slab_pool::create(device, free_memory).value();
};

TEST_F(slabs, a_device_is_found_by_its_uuid) {
  EXPECT_EQ(device.where().device, 1);
  EXPECT_FALSE(context::open(calls(), "09090909-0909-0909-0909-090909090909"));
}

TEST_F(slabs, a_small_session_takes_one_which_no_other_shares_even_once_it_is_empty) {
  auto first = take(1, 100);
  auto second = take(1, mebibyte);
  ASSERT_EQ(mapped, (std::map<address, std::size_t>{{first->start, granularity}}));
  const address earlier = slab_of(*second);
  first = second = nullptr;
  EXPECT_EQ(pool->pooled_bytes(), granularity);
  EXPECT_NE(take(2, 100)->start, earlier);
  EXPECT_EQ(take(1, 100)->start, earlier);
}

TEST_F(slabs, empty_ones_go_back_when_the_device_is_short_and_only_then_does_an_allocation_fail) {
  take(1, 200 * mebibyte);
  pool->trim(trimming::surplus);
  EXPECT_EQ(pool->pooled_bytes(), 200 * mebibyte);
  const auto held = take(2, 200 * mebibyte);
  EXPECT_EQ(create(2, 100 * mebibyte).error().code, common::error_code::memory_allocation);
  EXPECT_EQ(mapped.size(), 1U);
}

TEST_F(slabs, empty_ones_go_back_before_a_new_one_would_pass_the_users_limit) {
  const auto take_within = [&](std::size_t size, std::uint64_t max_pooled) {
    return pool->create_buffer(
        {.host = {static_cast<std::byte*>(nullptr), size}, .owner = common::session_id{1}, .max_pooled = max_pooled});
  };
  take(1, 20 * mebibyte);
  EXPECT_TRUE(take_within(40 * mebibyte, 20 * mebibyte));
  EXPECT_EQ(pool->pooled_bytes(), 60 * mebibyte);
  EXPECT_TRUE(take_within(40 * mebibyte, 0));
  EXPECT_EQ(pool->pooled_bytes(), 60 * mebibyte);
  EXPECT_TRUE(take_within(50 * mebibyte, 20 * mebibyte));
  EXPECT_EQ(pool->pooled_bytes(), 50 * mebibyte);
}

TEST_F(slabs, a_small_buffer_does_not_keep_a_large_one_alive) {
  take(1, 100 * mebibyte);
  const auto small = take(1, 4);
  pool->trim(trimming::all);
  EXPECT_EQ(mapped.at(small->start), granularity);
}

TEST_F(slabs, small_buffers_share_one_beside_a_large_one_that_is_used_again_in_part) {
  take(1, 80 * mebibyte);
  std::vector held{take(1, 72 * mebibyte)};
  while (held.size() < 100) held.push_back(take(1, 4096));
  EXPECT_EQ(mapped.size(), 2U);
}

TEST_F(slabs, at_chosen_addresses_only_the_pages_of_buffers_get_memory_and_neighbours_share_one) {
  constexpr address start = 0x3000'0000'0000;
  const std::shared_ptr<void> reservation = pool->reserve_addresses(start, 64 * mebibyte).value();
  const auto at = [&](std::size_t offset, std::size_t size) {
    const std::span host{static_cast<std::byte*>(nullptr), size};
    return pool->create_buffer({.host = host, .address = start + offset, .reservation = reservation}).value();
  };
  const device_buffer small = at(5 * mebibyte, 100);
  EXPECT_EQ(address_of(at(3 * mebibyte, 6 * mebibyte), 0), start + 3 * mebibyte);
  using sizes = std::map<address, std::size_t>;
  const sizes::value_type shared{start + 4 * mebibyte, granularity};
  EXPECT_EQ(mapped, (sizes{{start + 2 * mebibyte, granularity}, shared, {start + 6 * mebibyte, 4 * mebibyte}}));
  pool->trim(trimming::all);
  EXPECT_EQ(mapped, sizes{shared});
}

TEST_F(slabs, addresses_can_be_chosen_once_they_are_free_though_the_driver_offers_its_own_room_first) {
  constexpr address start = 0x3000'0000'0000;
  own_room = {0x7f00'0000'0000, 0x7f00'0200'0000};
  std::shared_ptr<void> first = pool->reserve_addresses(start, mebibyte).value();
  EXPECT_FALSE(pool->reserve_addresses(start, mebibyte));
  first.reset();
  EXPECT_TRUE(pool->reserve_addresses(start, mebibyte));
  EXPECT_EQ(own_room.size(), 2U);
}

TEST_F(slabs, random_blocks_never_overlap_and_gaps_lie_between_sessions) {
  std::mt19937 random{14};  // NOLINT(bugprone-random-generator-seed): a failure must repeat.
  std::map<address, std::pair<std::uint64_t, std::shared_ptr<block>>> live;
  for (int round = 0; round < 3000; ++round) {
    if (live.size() > random() % 80)
      live.erase(std::next(live.begin(), static_cast<std::ptrdiff_t>(random() % live.size())));
    if (round % 100 == 0) pool->trim(trimming::all);
    const std::uint64_t session = random() % 3;
    const std::size_t size = 1 + random() % (std::size_t{4} << random() % 20);
    const auto made = take(session, size);
    ASSERT_TRUE(made->size >= size && made->start % 512 == 0);
    ASSERT_LE(made->start + made->size, slab_of(*made) + mapped.at(slab_of(*made)));
    for (const auto& [start, other] : live) {
      const std::size_t gap = other.first == session ? 0 : granularity;
      ASSERT_TRUE(start + other.second->size + gap <= made->start || made->start + made->size + gap <= start);
    }
    live[made->start] = {session, made};
  }
  live.clear();
  pool->trim(trimming::all);
  EXPECT_TRUE(mapped.empty() && allocations.empty() && pool->pooled_bytes() == 0);
}

}  // namespace
}  // namespace clmux::server::cuda::test
