#include "server/worker/objects/pins.hpp"
#include "tests/server/worker/scheduler/engine_fixture.hpp"

namespace clmux::server::test {
namespace {

TEST_F(dispatch, memory_is_pinned_and_unpinned_only_with_the_lanes_empty) {
  start(2);
  std::vector<std::weak_ptr<void>> made;
  pinner pins{[&](std::span<std::byte>) {
                EXPECT_FALSE(core->is_running());
                auto pin = std::make_shared<int>();
                made.push_back(pin);
                return pin;
              },
              [] {}, 4096};
  const auto memory =
      std::make_shared<const common::mapping>(common::create_segment(4096).and_then(common::mapping::open).value());
  auto segment = std::make_shared<client_segment>(memory, &pins);
  const auto past_the_cap = std::make_shared<client_segment>(memory, &pins);
  std::shared_ptr<const pin_state> state = segment->note_transfer(0, 1);
  EXPECT_FALSE(pins.next_review(*core)) << "one small transfer does not pay for it";
  for (int count = 0; count < 100; ++count) {
    segment->note_transfer(0, 1);
    past_the_cap->note_transfer(0, 1);
  }

  launch(bob, 1);
  pins.tend(*core, now, false);
  EXPECT_EQ(launch(ann, 2), numbers{2}) << "nobody is paused for a kernel that may be long";
  end(1);
  end(2);
  EXPECT_FALSE(state->is_pinned);
  pins.tend(*core, now, false);
  EXPECT_TRUE(state->is_pinned);
  ASSERT_EQ(made.size(), 1U);

  pass(1s);
  transfer(bob, 3);
  segment.reset();
  state.reset();
  pins.tend(*core, now, false);
  EXPECT_EQ(launch(ann, 4), none) << "a short transfer is worth waiting for";
  pins.tend(*core, now += 1s, false);
  EXPECT_EQ(pass(), numbers{4}) << "but not for long";
  EXPECT_FALSE(made[0].expired());
  end(3);
  end(4);
  pins.tend(*core, now, false);
  EXPECT_TRUE(made[0].expired());
}

TEST_F(dispatch, an_unused_pin_can_be_released_while_a_kernel_runs) {
  start(1);
  std::weak_ptr<void> made;
  pinner pins{[&](std::span<std::byte>) {
                auto pin = std::make_shared<int>();
                made = pin;
                return pin;
              },
              [] {}, 4096};
  auto segment = std::make_shared<client_segment>(
      std::make_shared<const common::mapping>(common::create_segment(4096).and_then(common::mapping::open).value()),
      &pins);
  for (int count = 0; count < 100; ++count) segment->note_transfer(0, 1);
  pins.tend(*core, now, false);
  launch(bob, 1);
  EXPECT_FALSE(pins.release_unused());
  segment.reset();
  EXPECT_FALSE(made.expired());
  EXPECT_TRUE(pins.release_unused());
  EXPECT_TRUE(made.expired());
  EXPECT_FALSE(pins.next_review(*core));
}

TEST_F(dispatch, pages_that_a_client_has_discarded_are_unpinned_and_never_pinned_again) {
  start(1);
  using range = std::pair<std::ptrdiff_t, std::size_t>;
  const auto memory = std::make_shared<const common::mapping>(
      common::create_segment(3 * 4096UL).and_then(common::mapping::open).value());
  std::map<range, std::weak_ptr<void>> made;
  pinner pins{[&](std::span<std::byte> bytes) {
                auto pin = std::make_shared<int>();
                made[{bytes.data() - memory->bytes().data(), bytes.size()}] = pin;
                return pin;
              },
              [] {}, 1 << 20};
  const auto segment = std::make_shared<client_segment>(memory, &pins);
  const auto use_often = [&](std::size_t offset) {
    for (int count = 0; count < 100; ++count) segment->note_transfer(offset, 1);
    pins.tend(*core, now, false);
    return segment->note_transfer(offset, 1);
  };
  const auto whole = use_often(0);
  EXPECT_TRUE(whole->is_pinned);
  segment->note_discarded(4096, 4096);
  EXPECT_FALSE(whole->is_pinned);
  EXPECT_TRUE(use_often(8192)->is_pinned);
  EXPECT_EQ(use_often(4096), nullptr);
  EXPECT_EQ(made.size(), 2U);
  EXPECT_TRUE(made.at({0, 3 * 4096}).expired());
  EXPECT_FALSE(made.at({8192, 4096}).expired());
}

}  // namespace
}  // namespace clmux::server::test
