#include "common/protocol/scheduler.hpp"

#include <algorithm>
#include <random>
#include <vector>

#include <gtest/gtest.h>

namespace clmux::common {
namespace {

using ids = std::vector<std::uint64_t>;

struct test_node : vertex<test_node> {
  std::uint64_t id = 0;
};

struct edge {
  std::uint64_t from;
  gate opens_when;
  bool passes_failure;
};

edge after(std::uint64_t from) { return {from, gate::ended, false}; }
edge needing(std::uint64_t from) { return {from, gate::ended, true}; }
edge behind(std::uint64_t from) { return {from, gate::started, true}; }

class scheduling : public testing::Test {
 protected:
  void add(std::uint64_t id, const std::vector<edge>& edges = {}) {
    live[id].id = id;
    graph.add(live[id]);
    for (const edge& incoming : edges) add_edge(id, incoming);
  }
  void add_edge(std::uint64_t id, const edge& incoming) {
    if (live.contains(incoming.from))
      graph.add_edge(live.at(id), {&live.at(incoming.from), incoming.opens_when, incoming.passes_failure});
  }
  ids offers() {
    ids found;
    while (const test_node* offered = graph.next_offer()) found.push_back(offered->id);
    return found;
  }
  void start(std::uint64_t id) { graph.start(live.at(id)); }
  void end(std::uint64_t id, const failure& why = {}) {
    graph.end(live.at(id), why);
    live.erase(id);
  }
  [[nodiscard]] failure doom_of(std::uint64_t id) const { return live.at(id).doomed_by(); }

  std::unordered_map<std::uint64_t, test_node> live;
  scheduler<test_node> graph;
  failure cause = std::make_shared<error>();
};

TEST_F(scheduling, a_diamond_is_offered_in_order_and_leaves_nothing_behind) {
  add(1);
  add(2, {after(1)});
  add(3, {after(1)});
  add(4, {after(2), after(3), after(3)});
  EXPECT_EQ(offers(), ids{1});
  start(1);
  EXPECT_EQ(offers(), ids{});
  end(1);
  EXPECT_EQ(offers(), (ids{2, 3}));
  end(3);
  EXPECT_EQ(offers(), ids{});
  end(2);
  EXPECT_EQ(offers(), ids{4});
  end(4);
  EXPECT_EQ(live.size(), 0U);
  add(5, {needing(4), behind(99)});
  EXPECT_EQ(offers(), ids{5});
}

TEST_F(scheduling, a_started_gate_opens_early_and_a_deferred_node_returns_when_it_is_free) {
  add(1);
  add(2);
  add(3, {behind(1), behind(2)});
  EXPECT_EQ(offers(), (ids{1, 2}));
  start(1);
  EXPECT_EQ(offers(), ids{});
  start(2);
  EXPECT_EQ(offers(), ids{3});
  graph.defer(live.at(3));
  end(1);
  EXPECT_EQ(offers(), ids{});
  EXPECT_FALSE(live.at(3).is_free());
  ids unfinished;
  live.at(3).for_each_unfinished([&](const test_node::edge& incoming) { unfinished.push_back(incoming.from->id); });
  EXPECT_EQ(unfinished, ids{2});
  end(2);
  EXPECT_EQ(offers(), ids{3});
  EXPECT_TRUE(live.at(3).is_free());
}

TEST_F(scheduling, a_node_that_is_deferred_after_it_has_started_returns_when_it_is_free) {
  add(1);
  add(2, {behind(1)});
  add(3, {behind(1)});
  start(1);
  EXPECT_EQ(offers(), (ids{2, 3}));
  graph.defer(live.at(2));
  start(2);
  start(3);
  graph.defer(live.at(3));
  end(1);
  EXPECT_EQ(offers(), ids{3});
}

TEST_F(scheduling, a_late_edge_takes_an_offer_back_until_it_opens) {
  add(1);
  EXPECT_EQ(offers(), ids{1});
  add(2);
  add_edge(1, after(2));
  EXPECT_EQ(offers(), ids{2});
  end(2);
  EXPECT_EQ(offers(), ids{1});
}

TEST_F(scheduling, the_first_failure_travels_only_along_the_edges_that_carry_it) {
  add(1);
  add(2);
  add(3, {needing(1), needing(2)});
  add(4, {after(1)});
  EXPECT_EQ(offers(), (ids{1, 2}));
  end(1, cause);
  EXPECT_EQ(offers(), ids{4}) << "a doomed node still waits for its other predecessors";
  end(2, std::make_shared<error>());
  live.at(3).doom(std::make_shared<error>());
  EXPECT_EQ(offers(), ids{3});
  EXPECT_EQ(doom_of(3), cause);
  EXPECT_EQ(doom_of(4), nullptr);
}

TEST_F(scheduling, a_failure_runs_down_a_chain_of_a_million_nodes) {
  constexpr std::uint64_t length = 1'000'000;
  for (std::uint64_t node = 1; node <= length; ++node) add(node, {needing(node - 1)});
  live.at(1).doom(cause);
  std::uint64_t ended = 0;
  while (const auto node = graph.next_offer()) {
    if (node->id != ended + 1 || node->doomed_by() != cause) break;
    end(++ended, cause);
  }
  EXPECT_EQ(ended, length);
  EXPECT_EQ(live.size(), 0U);
}

/// The same rules, worked out afresh from every node's edges.
struct model {
  struct node {
    std::vector<edge> edges;
    bool offered = false;
    bool started = false;
    bool ended = false;
    failure doom;
  };

  [[nodiscard]] bool is_open(const node& target) const {
    return std::ranges::all_of(target.edges, [&](const edge& incoming) {
      const node& source = nodes[incoming.from];
      return source.ended || (source.started && incoming.opens_when == gate::started);
    });
  }
  [[nodiscard]] bool is_free(const node& target) const {
    return std::ranges::all_of(target.edges, [&](const edge& incoming) { return nodes[incoming.from].ended; });
  }
  void end(std::uint64_t id, const failure& why) {
    nodes[id].ended = true;
    for (node& other : nodes) {
      for (const edge& incoming : other.edges) {
        if (incoming.from == id && incoming.passes_failure && !other.doom) other.doom = why;
      }
    }
  }

  std::vector<node> nodes{{.offered = true, .ended = true}};
};

TEST_F(scheduling, random_graphs_agree_with_a_model) {
  for (unsigned seed = 0; seed < 30; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random{seed};
    model expected;
    auto& nodes = expected.nodes;
    const auto recent = [&] { return nodes.size() - 1 - random() % std::min<std::size_t>(nodes.size(), 12); };
    for (int step = 0; nodes.size() < 80 || !live.empty(); ++step) {
      ASSERT_LT(step, 100'000);
      if (nodes.size() < 80 && random() % 6 == 0) {
        std::vector<edge> edges(random() % 4);
        for (edge& each : edges) each = {recent(), gate{random() % 2 == 0}, random() % 2 == 0};
        add(nodes.size(), edges);
        nodes.push_back({edges});
      } else if (const std::uint64_t id = random() % nodes.size(); nodes[id].offered && !nodes[id].ended) {
        ASSERT_EQ(live.at(id).is_free(), expected.is_free(nodes[id]));
        ASSERT_EQ(doom_of(id), nodes[id].doom);
        if (!nodes[id].started && random() % 4 != 0) {
          start(id);
          nodes[id].started = true;
        } else if (expected.is_free(nodes[id])) {
          const failure why = random() % 8 == 0 ? std::make_shared<error>() : nodes[id].doom;
          end(id, why);
          expected.end(id, why);
        }
      }
      ids due;
      for (std::uint64_t id = 0; id < nodes.size(); ++id) {
        if (nodes[id].offered || !expected.is_open(nodes[id])) continue;
        nodes[id].offered = true;
        due.push_back(id);
      }
      ids offered = offers();
      std::ranges::sort(offered);
      ASSERT_EQ(offered, due);
    }
  }
}

}  // namespace
}  // namespace clmux::common
