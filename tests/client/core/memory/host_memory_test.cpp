#include "client/core/memory/host_memory.hpp"

#include <map>
#include <set>

#include <gtest/gtest.h>

namespace clmux::detail {
namespace {

constexpr std::size_t block_size = std::size_t{64} << 10;

std::uintptr_t address_of(const host_block& block) { return reinterpret_cast<std::uintptr_t>(block.data()); }

TEST(host_blocks, staggered_ones_start_at_different_places_in_a_page_and_keep_their_alignment_and_their_distance) {
  stagger_blocks();
  std::map<std::uintptr_t, std::unique_ptr<host_block>> blocks;
  for (const std::size_t alignment : {std::size_t{128}, std::size_t{512}, page_size}) {
    std::set<std::uintptr_t> places;
    for (int count = 0; count < 32; ++count) {
      std::unique_ptr<host_block> block = host_block::allocate(block_size, alignment).value();
      const std::uintptr_t start = address_of(*block);
      EXPECT_EQ(start % alignment, 0U);
      EXPECT_NE(find_segment({block->data(), block_size}), nullptr);
      places.insert(start % page_size);
      blocks.emplace(start, std::move(block));
    }
    EXPECT_EQ(places.size(), page_size / alignment);
  }
  std::uintptr_t last_end = 0;
  for (const auto& [start, block] : blocks) {
    EXPECT_GE(start, last_end);
    last_end = start + block_size;
  }
}

TEST(host_blocks, the_bytes_of_one_in_a_forfeited_segment_are_not_used_again) {
  std::unique_ptr<host_block> first = host_block::allocate(block_size, page_size).value();
  const std::uintptr_t start = address_of(*first);
  forfeit_segment(first->data());
  first.reset();
  EXPECT_NE(address_of(*host_block::allocate(block_size, page_size).value()), start);
}

}  // namespace
}  // namespace clmux::detail
