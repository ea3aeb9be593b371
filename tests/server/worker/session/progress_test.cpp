#include <deque>
#include <map>
#include <random>

#include <gtest/gtest.h>

#include "client/session/last_progress.hpp"
#include "server/worker/session/progress_writer.hpp"

namespace clmux::server {
namespace {

using common::node_id;
using verdict = detail::last_progress::verdict;

/// A worker's record, and what is true of each node whose completion its client has not read. A node's id is its place.
class progress : public testing::Test {
 protected:
  void take_random_steps(int count) {
    for (int step = 0; step < count; ++step) {
      const auto choice = random() % 8;
      if (choice < 3 && truth.size() < common::window) truth[++sent] = verdict::never_started;
      if (choice >= 1 && choice < 4 && m_accepted < sent) {
        ++m_accepted;
        m_slots[m_accepted] = m_writer.accept(node_id{m_accepted});
      }
      if (choice >= 4 && choice < 7 && !m_slots.empty()) advance(m_slots.lower_bound(random() % m_accepted));
      if (choice == 7 && !m_unread.empty() && truth.size() == common::window) {
        truth.erase(m_unread.front());
        m_unread.pop_front();
      }
    }
  }

  [[nodiscard]] common::progress_layout& record() const {
    return *reinterpret_cast<common::progress_layout*>(m_view.bytes().data());
  }

  std::mt19937_64 random{7};  // NOLINT(cert-msc32-c,cert-msc51-cpp): it must repeat.
  std::map<std::uint64_t, verdict> truth;
  std::uint64_t sent = 0;

 private:
  void advance(std::map<std::uint64_t, std::uint16_t>::iterator node) {
    if (node == m_slots.end()) node = m_slots.begin();
    const auto [id, slot] = *node;
    if (std::exchange(truth.at(id), verdict::may_have_run) == verdict::never_started) return m_writer.start(slot);
    if (random() % 4 != 0) truth.at(id) = verdict::succeeded;
    m_writer.end(slot, node_id{id}, truth.at(id) == verdict::succeeded);
    m_slots.erase(node);
    m_unread.push_back(id);
  }

  common::descriptor m_file = common::create_segment(sizeof(common::progress_layout)).value();
  common::mapping m_view = common::mapping::open(m_file).value();
  progress_writer m_writer{common::mapping::open(m_file).value()};
  std::uint64_t m_accepted = 0;
  std::map<std::uint64_t, std::uint16_t> m_slots;
  std::deque<std::uint64_t> m_unread;
};

TEST_F(progress, tells_the_truth_of_every_node_whenever_the_worker_dies) {
  for (int death = 0; death < 60; ++death) {
    take_random_steps(500);
    const detail::last_progress left{&record(), sent};
    for (const auto& [id, expected] : truth) ASSERT_EQ(left.on(node_id{id}, id), expected) << id;
  }
  EXPECT_GT(sent, 3 * common::window);
}

TEST_F(progress, damage_only_adds_doubt) {
  take_random_steps(8000);
  for (std::atomic<std::uint64_t>& word : record().nodes) word = random() % 2 != 0 ? random() % 5000 : word.load();
  record().accepted = 0;
  const detail::last_progress left{&record(), sent};
  std::size_t doubts = 0;
  for (const auto& [id, expected] : truth) {
    const verdict found = left.on(node_id{id}, id);
    ASSERT_TRUE(found == expected || found == verdict::may_have_run) << id;
    doubts += found != expected ? 1 : 0;
  }
  EXPECT_GT(doubts, 0U);
}

}  // namespace
}  // namespace clmux::server
