#include "common/protocol/packing.hpp"

#include <random>

#include <gtest/gtest.h>

namespace clmux::wire {
namespace {

using common::buffer_id;
using common::node_id;

launch some_launch() {
  launch made{.program = common::program_id{7}, .kernel = 2, .global = {64, 8}, .local = {8, 8}};
  made.arguments.resize(3);
  made.set_value(0, "four");
  made.set(1, {.kind = argument_kind::buffer, .buffer = buffer_id{9}, .offset = 128, .size = 4096});
  made.set_value(2, "eight...");
  return made;
}

std::string packed(const node& given) {
  std::string scratch;
  return std::string{pack(41, given, given.work, scratch)};
}

std::vector<node> one_of_each_kind() {
  const node_header header{node_id{5}, true,  false, true, true, priority::low, {node_id{3}}, {node_id{4}, node_id{2}},
                           {1},        "name"};
  return {{header, {}},
          {header, some_launch()},
          {header, copy{buffer_id{1}, 2, buffer_id{3}, 4, 5, 6, 7, {8, 9}, {10, 11}}},
          {header, fill{buffer_id{1}, 4, 8, "four"}},
          {header, transfer{direction::download, buffer_id{1}, 2, 3, common::segment_id{4}, 5}},
          {header, replay{common::graph_id{1}, {{2, 3, "bytes"}, {4, 5, ""}}}}};
}

TEST(packing, a_launch_arrives_with_all_its_fields) {
  node read;
  std::uint64_t sequence = 0;
  ASSERT_TRUE(unpack(packed(one_of_each_kind()[1]), sequence, read));
  EXPECT_EQ(sequence, 41U);
  EXPECT_TRUE(read.id == node_id{5} && read.profiled && !read.leased && read.doomed && read.awaited);
  EXPECT_EQ(read.needs, (std::vector{node_id{4}, node_id{2}}));
  EXPECT_EQ(read.most_priority, priority::low);
  EXPECT_EQ(read.name, "name");
  const auto& work = std::get<launch>(read.work);
  EXPECT_EQ(work.global, (sizes{64, 8}));
  EXPECT_TRUE(work.offset.empty());
  EXPECT_EQ(work.arguments.at(1).size, 4096U);
  EXPECT_EQ(work.data_of(work.arguments.at(2)), "eight...");
}

TEST(packing, every_kind_is_read_whole_over_any_other_and_no_shorter_or_longer_entry_is) {
  node read;
  std::uint64_t sequence = 0;
  for (const node& given : one_of_each_kind()) {
    const std::string bytes = packed(given);
    EXPECT_TRUE(is_packed(bytes));
    for (std::size_t size = 0; size < bytes.size(); ++size) EXPECT_FALSE(unpack(bytes.substr(0, size), sequence, read));
    EXPECT_FALSE(unpack(bytes + '\0', sequence, read));
    ASSERT_TRUE(unpack(bytes, sequence, read));
    EXPECT_EQ(packed(read), bytes);
  }
}

TEST(packing, whatever_is_damaged_no_argument_points_outside_its_launch) {
  std::mt19937 random{1};
  const std::string whole = packed(one_of_each_kind()[1]);
  int accepted = 0;
  for (int round = 0; round < 20'000; ++round) {
    std::string bytes = whole;
    bytes[random() % bytes.size()] = static_cast<char>(random());
    node read;
    std::uint64_t sequence = 0;
    const launch* work = unpack(bytes, sequence, read) ? std::get_if<launch>(&read.work) : nullptr;
    if (work == nullptr) continue;
    ++accepted;
    for (const argument& each : work->arguments)
      ASSERT_LE(std::size_t{each.data_offset} + each.data_size, work->data.size());
  }
  EXPECT_GT(accepted, 1000);
}

TEST(packing, an_argument_that_changes_its_size_leaves_the_others_and_no_garbage) {
  launch work = some_launch();
  work.set_value(0, "sixteen.........");
  work.set(2, {argument_kind::local});
  work.set_value(1, "x");
  EXPECT_EQ(work.data_of(work.arguments[0]), "sixteen.........");
  EXPECT_EQ(work.data_of(work.arguments[1]), "x");
  EXPECT_EQ(work.data.size(), 17U);
}

}  // namespace
}  // namespace clmux::wire
