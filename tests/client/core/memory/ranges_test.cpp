#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <random>
#include <set>

#include <gtest/gtest.h>

#include "client/core/memory/access_history.hpp"
#include "client/core/memory/residency.hpp"

namespace clmux::detail {
namespace {

using state_ptr = std::shared_ptr<node_state>;
/// Each predecessor, and whether its failure would pass.
using edges = std::map<node_ref, bool>;

constexpr std::size_t size = 32;
constexpr byte_range whole{0, size};
constexpr place first_device{1};
constexpr place second_device{2};

state_ptr new_node() { return std::make_shared<node_state>(); }

void end(const state_ptr& ended, bool failed = false) {
  if (failed) ended->failure = std::make_shared<common::error>();
  ended->status = node_status::ended;
}

edges merged(const dependency_list& list) {
  edges found;
  for (const dependency& each : list) found[each.on] |= each.passes_failure;
  return found;
}

byte_range random_range(std::mt19937_64& random) {
  if (random() % 5 == 0) return whole;
  const std::size_t offset = random() % size;
  return {offset, 1 + random() % (size - offset)};
}

class history : public testing::Test {
 protected:
  edges use(const state_ptr& user, byte_range range, use_kind kind) {
    dependency_list found;
    accesses.collect(range, kind, found);
    accesses.record(range, kind, user);
    return merged(found);
  }

  access_history accesses;
  state_ptr a = new_node(), b = new_node(), c = new_node(), d = new_node();
};

TEST_F(history, readers_follow_the_writer_and_the_next_writer_follows_them) {
  EXPECT_EQ(use(a, whole, use_kind::overwrite), edges{});
  EXPECT_EQ(use(b, whole, use_kind::read), (edges{{a, true}}));
  EXPECT_EQ(use(c, whole, use_kind::read), (edges{{a, true}}));
  EXPECT_EQ(use(d, whole, use_kind::overwrite), (edges{{a, false}, {b, false}, {c, false}}));
}

TEST_F(history, ranges_that_only_touch_are_independent) {
  use(a, {0, 16}, use_kind::modify);
  EXPECT_EQ(use(b, {16, 16}, use_kind::modify), edges{});
  EXPECT_EQ(use(c, {15, 2}, use_kind::read), (edges{{a, true}, {b, true}}));
}

TEST_F(history, a_failed_writer_is_remembered_until_its_bytes_are_overwritten) {
  use(a, whole, use_kind::modify);
  end(a, true);
  EXPECT_EQ(use(b, {0, 16}, use_kind::overwrite), edges{});
  end(b);
  EXPECT_EQ(use(c, {0, 16}, use_kind::read), edges{});
  EXPECT_EQ(use(d, {0, 17}, use_kind::read), (edges{{a, true}}));
}

TEST_F(history, readers_that_have_ended_are_not_kept) {
  const std::weak_ptr<node_state> earliest = a;
  for (int reader = 0; reader < 100; ++reader) {
    use(a, whole, use_kind::read);
    end(std::exchange(a, new_node()));
  }
  EXPECT_TRUE(earliest.expired());
}

TEST_F(history, many_reads_of_a_buffer_whose_parts_have_many_writers_take_few_edges) {
  constexpr std::size_t count = 500;
  std::size_t edge_count = 0;
  std::map<node_ref, edges> joined;
  const access_history::joiner join = [&](const dependency_list& list) -> node_ref {
    edge_count += list.size();
    return joined.emplace(new_node(), merged(list)).first->first;
  };
  const auto add = [&](const state_ptr& user, byte_range range, use_kind kind) {
    dependency_list found;
    accesses.collect(range, kind, found, join);
    accesses.record(range, kind, user);
    edge_count += found.size();
    return merged(found);
  };
  std::vector<state_ptr> writers;
  for (std::size_t at = 0; at < count; ++at) add(writers.emplace_back(new_node()), {at, 1}, use_kind::modify);
  edges of_reader;
  for (std::size_t at = 0; at < count; ++at) of_reader = add(a = new_node(), {0, count}, use_kind::read);
  ASSERT_EQ(of_reader.size(), 1U);
  EXPECT_EQ(joined.at(of_reader.begin()->first).size(), count);
  EXPECT_EQ(add(b, {7, 1}, use_kind::read), (edges{{writers[7], true}})) << "a part still follows only its own writer";

  for (std::size_t at = 0; at < count; ++at) {
    const edges of_writer = add(new_node(), {at, 1}, use_kind::modify);
    ASSERT_TRUE(std::ranges::any_of(
        of_writer, [&](const auto& edge) { return joined.contains(edge.first) && joined.at(edge.first).contains(a); }));
  }
  EXPECT_LT(edge_count, 6 * count);
}

TEST(pieces, merge_again_once_they_are_equal) {
  range_map<int> values{size};
  for (std::size_t at = 0; at < size; at += 2) values.assign({at, 1}, 1);
  EXPECT_EQ(values.only(), nullptr);
  values.update(whole, [](byte_range /*piece*/, int& value) { value = 2; });
  ASSERT_NE(values.only(), nullptr);
  EXPECT_EQ(*values.only(), 2);
}

TEST(random_history, every_use_has_the_edges_of_a_model_that_keeps_each_byte) {
  struct byte {
    node_ref writer;
    node_ref barrier;
    std::vector<node_ref> readers;
  };
  for (unsigned seed = 0; seed < 20; ++seed) {
    std::mt19937_64 random{seed};
    access_history accesses;
    std::array<byte, size> bytes;
    std::vector<state_ptr> users;
    for (int step = 0; step < 200; ++step) {
      const byte_range range = random_range(random);
      const auto kind = static_cast<use_kind>(random() % 2 == 0 ? 0 : random() % 5);
      const bool is_reader = kind == use_kind::read || kind == use_kind::order_as_reader;
      const state_ptr user = users.emplace_back(new_node());
      edges expected;
      const auto follow = [&](const node_ref& earlier, bool needed) {
        if (earlier && (!earlier->has_ended() || (needed && earlier->failure))) expected[earlier] |= needed;
      };
      for (std::size_t at = range.offset; at < range.end(); ++at) {
        byte& known = bytes[at];
        follow(known.writer, kind == use_kind::read || kind == use_kind::modify);
        follow(known.barrier, false);
        if (is_reader) {
          known.readers.push_back(user);
          continue;
        }
        for (const node_ref& reader : known.readers) follow(reader, false);
        known = kind == use_kind::order_as_writer ? byte{known.writer, user} : byte{user};
      }
      dependency_list found;
      accesses.collect(range, kind, found);
      accesses.record(range, kind, user);
      ASSERT_EQ(merged(found), expected) << "seed " << seed << ", step " << step;
      if (const state_ptr& chosen = users[random() % users.size()]; !chosen->has_ended())
        end(chosen, random() % 4 == 0);
    }
  }
}

/// Records what it is asked to plan.
struct fake_planner : transfer_planner {
  struct transfer {
    place from;
    place to;
    byte_range range;
    bool operator==(const transfer&) const = default;
  };

  [[nodiscard]] bool is_reachable(place device) const override { return !gone.contains(device); }
  node_ref download(place device, byte_range range, const dependency_list& writers,
                    const dependency_list& arrivals) override {
    dependency_list after = writers;
    after.insert(after.end(), arrivals.begin(), arrivals.end());
    return plan({device, place::segment, range}, after);
  }
  node_ref upload(place device, byte_range range, const dependency_list& after) override {
    return plan({place::segment, device, range}, after);
  }
  node_ref plan(const transfer& wanted, const dependency_list& after) {
    planned.push_back(wanted);
    follows.push_back(merged(after));
    return nodes.emplace_back(new_node());
  }

  std::set<place> gone;
  std::vector<transfer> planned;
  std::vector<edges> follows;
  std::vector<state_ptr> nodes;
};

class places : public testing::Test {
 protected:
  using transfers = std::vector<fake_planner::transfer>;

  /// What it newly plans. `waits` is then what the reader must follow.
  transfers fetch(byte_range range, place where) {
    dependency_list found;
    EXPECT_TRUE(bytes->fetch(range, where, planner, found));
    waits = merged(found);
    return std::exchange(planner.planned, {});
  }
  state_ptr write(byte_range range, place where) {
    state_ptr writer = new_node();
    dependency_list found;
    bytes->claim(range, use_kind::overwrite, where, writer, found);
    waits = merged(found);
    return writer;
  }

  std::unique_ptr<residency> bytes = std::make_unique<residency>(size, true, true);
  fake_planner planner;
  edges waits;
};

TEST_F(places, bytes_that_were_never_written_are_not_moved) {
  bytes = std::make_unique<residency>(size, false, true);
  EXPECT_EQ(fetch(whole, first_device), transfers{});
  write({4, 4}, first_device);
  EXPECT_EQ(fetch(whole, place::segment), (transfers{{first_device, place::segment, {4, 4}}}));
}

TEST_F(places, one_upload_serves_every_reader_and_no_writer_overtakes_it) {
  EXPECT_EQ(fetch(whole, first_device), (transfers{{place::segment, first_device, whole}}));
  EXPECT_EQ(fetch({8, 8}, first_device), transfers{});
  EXPECT_EQ(waits, (edges{{planner.nodes[0], true}}));
  write({0, 4}, place::segment);
  EXPECT_EQ(waits, (edges{{planner.nodes[0], false}}));
  EXPECT_EQ(fetch(whole, first_device), (transfers{{place::segment, first_device, {0, 4}}}));
}

TEST_F(places, bytes_are_only_on_a_device_once_their_upload_has_ended) {
  fetch(whole, first_device);
  dependency_list found;
  bytes->claim(whole, use_kind::modify, first_device, {}, found);
  EXPECT_FALSE(bytes->is_only_at(first_device, whole));
  end(planner.nodes[0]);
  EXPECT_TRUE(bytes->is_only_at(first_device, whole));
}

TEST_F(places, neighbouring_writes_move_to_another_device_as_one_through_the_segment) {
  const state_ptr left = write({0, 16}, first_device);
  const state_ptr right = write({16, 16}, first_device);
  ASSERT_EQ(fetch(whole, second_device),
            (transfers{{first_device, place::segment, whole}, {place::segment, second_device, whole}}));
  EXPECT_EQ(planner.follows[0], (edges{{left, false}, {right, false}}));
  EXPECT_TRUE(planner.follows[1].at(planner.nodes[0]));
  EXPECT_EQ(fetch(whole, place::segment), transfers{});
}

TEST_F(places, a_transfer_that_failed_is_planned_again) {
  fetch(whole, first_device);
  end(planner.nodes[0], true);
  EXPECT_EQ(fetch(whole, first_device), (transfers{{place::segment, first_device, whole}}));
}

TEST_F(places, bytes_only_on_a_device_that_has_gone_are_lost_until_overwritten) {
  write({8, 8}, first_device);
  planner.gone.insert(first_device);
  dependency_list ignored;
  EXPECT_FALSE(bytes->fetch(whole, place::segment, planner, ignored));
  EXPECT_EQ(fetch({0, 8}, place::segment), transfers{});
  write({8, 8}, place::segment);
  EXPECT_EQ(fetch(whole, place::segment), transfers{});
}

TEST_F(places, a_download_is_repeated_where_writers_may_still_be_running) {
  bytes = std::make_unique<residency>(size, false, false);
  write(whole, first_device);
  EXPECT_EQ(fetch(whole, place::segment).size(), 1U);
  EXPECT_EQ(fetch(whole, place::segment).size(), 1U);
}

TEST_F(places, a_failed_writer_takes_the_blame_for_its_range_except_what_is_about_to_be_overwritten) {
  end(write({0, 8}, first_device));
  const state_ptr writer = write({8, 8}, first_device);
  const state_ptr failed = new_node();
  end(failed, true);
  bytes->blame({0, 16}, failed);
  dependency_list found;
  bytes->for_each_writer({7, 2}, [&](const node_ref& each) { found.add(each, true); });
  EXPECT_EQ(merged(found), (edges{{failed, true}, {writer, true}}));
}

/// Nodes run late, and only because an edge demands it or by chance, so a missing edge shows as a stale byte.
TEST(random_whereabouts, every_reader_sees_the_latest_bytes_and_only_stale_ones_move) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random{seed};
    residency bytes{size, true, true};
    access_history accesses;
    fake_planner planner;
    using contents = std::array<int, size>;
    contents latest{};
    std::map<place, contents> held{{place::segment, latest}};
    held[first_device].fill(-1);
    held[second_device].fill(-1);
    std::map<place, contents> promised = held;

    std::map<node_ref, std::pair<edges, std::function<void()>>> actions;
    std::vector<state_ptr> users;
    const std::function<void(const node_ref&)> run = [&](const node_ref& next) {
      if (next->has_ended()) return;
      for (const auto& earlier : actions.at(next).first) run(earlier.first);
      actions.at(next).second();
      end(std::const_pointer_cast<node_state>(next));
    };

    for (int step = 1; step <= 100; ++step) {
      const byte_range range = random_range(random);
      const place where{random() % 3};
      const auto kind = static_cast<use_kind>(random() % 3);
      const state_ptr user = users.emplace_back(new_node());
      dependency_list after;
      accesses.collect(range, kind, after);
      accesses.record(range, kind, user);
      ASSERT_TRUE(!needs_contents(kind) || bytes.fetch(range, where, planner, after));
      if (changes_contents(kind)) bytes.claim(range, kind, where, user, after);

      for (std::size_t index = actions.size() + 1 - users.size(); index < planner.planned.size(); ++index) {
        const fake_planner::transfer move = planner.planned[index];
        for (std::size_t at = move.range.offset; at < move.range.end(); ++at) {
          ASSERT_NE(std::exchange(promised[move.to][at], latest[at]), latest[at]) << "a current byte was moved";
        }
        actions[planner.nodes[index]] = {planner.follows[index], [&held, move] {
                                           std::copy_n(&held[move.from][move.range.offset], move.range.size,
                                                       &held[move.to][move.range.offset]);
                                         }};
      }
      actions[user] = {merged(after), [&held, latest, range, where, kind, step] {
                         for (std::size_t at = range.offset; at < range.end(); ++at) {
                           ASSERT_TRUE(!needs_contents(kind) || held[where][at] == latest[at]) << "step " << step;
                           if (changes_contents(kind)) held[where][at] = step;
                         }
                       }};
      if (changes_contents(kind)) {
        std::fill_n(&latest[range.offset], range.size, step);
        std::fill_n(&promised[where][range.offset], range.size, step);
      }
      if (random() % 4 == 0) run(users[random() % users.size()]);
    }
    std::for_each(users.rbegin(), users.rend(), run);
  }
}

}  // namespace
}  // namespace clmux::detail
