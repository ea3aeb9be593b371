#include "server/worker/scheduler/shares.hpp"

#include <algorithm>
#include <limits>
#include <utility>

namespace clmux::server {
namespace {

/// How far ahead a session may get before it is held back.
constexpr double quantum_ns = 1e6;
/// A session's lead or lag is capped at this plus a few kernels. So a session that had the device to itself is not held
/// back for long when others arrive.
constexpr double memory_ns = 100e6;
constexpr double remembered_kernels = 4;
/// A session that launches and waits is **expected** to launch again. The device is kept idle for it for at most this,
/// and for at most a quarter of one of its kernels.
constexpr double longest_expectation_ns = 2e6;
/// With `slices_time`, the device is kept for at least this, which covers the round trip to a client.
constexpr double sliced_expectation_ns = 200e3;
/// A session that waits for room asks again sooner than this.
constexpr std::chrono::milliseconds waiting_expectation{10};
/// Kernels differ much in length from this ratio on.
constexpr int unlike_lengths = 4;
/// Kernels that fill the device for less than this must overlap, or the gaps between them would cost too much.
constexpr std::chrono::milliseconds least_to_take_turns{1};
/// A session saves up at most this much unused share, to spend on running brief kernels ahead of others' long ones.
constexpr std::chrono::milliseconds longest_burst{50};

}  // namespace

void fair_shares::open(share& account, std::optional<std::uint32_t> pool) {
  account.m_open = true;
  account.m_pool = pool ? &m_pools[*pool] : nullptr;
  ++m_open_shares;
  if (!pool || ++account.m_pool->open == 1) ++m_parties;
  count_weight(account, 1);
}

void fair_shares::close(share& account) {
  count_weight(account, -1);
  account.m_open = false;
  rest(account);
  --m_open_shares;
  if (account.m_pool == nullptr || --account.m_pool->open == 0) --m_parties;
  account.m_pool = nullptr;
  std::erase_if(m_pools, [](const auto& each) { return each.second.open == 0; });
  if (account.m_lanes == 0) std::erase(m_active, &account);
}

void fair_shares::set_weight(share& account, std::uint64_t weight) {
  count_weight(account, -1);
  account.m_weight = static_cast<double>(std::max<std::uint64_t>(weight, 1));
  count_weight(account, 1);
}

void fair_shares::count_weight(const share& account, int change) {
  if ((m_weights[account.m_weight] += change) == 0) m_weights.erase(account.m_weight);
}

void fair_shares::pass_time(time_point now) {
  const time_point before = std::exchange(m_now, now);
  const auto since_before = [before](time_point until) {
    return static_cast<double>(std::max(std::chrono::nanoseconds{until - before}.count(), std::int64_t{0}));
  };
  // Time for which the device is kept idle for a session is charged to it. Otherwise a slow client would keep the
  // device idle.
  for (share* each : m_active) {
    if (m_busy_lanes == 0 && is_sliced(*each))
      each->m_position += since_before(std::min(now, each->m_expected_until)) / each->weight();
  }
  std::erase_if(m_active, [now](const share* each) { return each->m_lanes == 0 && each->m_expected_until <= now; });
  if (m_busy_lanes == 0) return;

  const double per_lane = since_before(now) / static_cast<double>(m_busy_lanes);
  double hindmost = std::numeric_limits<double>::max();
  for (share* each : m_active) {
    const double charge = per_lane * static_cast<double>(each->m_lanes);
    each->m_charged += charge;
    each->m_position += charge / each->weight();
    hindmost = std::min(hindmost, each->m_position);
  }
  m_floor = std::max(m_floor, hindmost);
}

void fair_shares::arrive(share& account) {
  account.m_is_wide = false;
  if (!std::exchange(account.m_has_work, true) && account.m_pool != nullptr) ++account.m_pool->with_work;
  if (account.m_expected_until <= m_now) account.m_position = std::max(account.m_position, m_floor);
}

void fair_shares::rest(share& account) {
  if (std::exchange(account.m_has_work, false) && account.m_pool != nullptr) --account.m_pool->with_work;
}

void fair_shares::take_lane(share& account) {
  ++m_busy_lanes;
  if (account.m_lanes++ == 0) activate(account);
}

void fair_shares::activate(share& account) {
  if (std::ranges::find(m_active, &account) == m_active.end()) m_active.push_back(&account);
}

void fair_shares::leave_lane(share& account) {
  --m_busy_lanes;
  if (--account.m_lanes != 0) return;
  if (account.m_open && (!has_equal_weights() || is_sliced(account))) {
    const double expected_ns =
        std::clamp(account.m_kernel_cost / 4, is_sliced(account) ? sliced_expectation_ns : 0, longest_expectation_ns);
    account.m_expected_until = m_now + std::chrono::nanoseconds{static_cast<std::int64_t>(expected_ns)};
  } else {
    std::erase(m_active, &account);
  }
}

void fair_shares::start_kernel(share& account, filling_time filling) {
  ++account.m_kernels;
  account.m_filling_time = filling;
  account.m_is_wide =
      filling >= least_to_take_turns && (account.m_is_wide || (account.m_filling != 0 && account.m_lanes > 1));
  if (filling != filling_time{}) ++account.m_filling;
}

void fair_shares::end_kernel(share& account, filling_time filling) {
  if (filling != filling_time{}) --account.m_filling;
  --account.m_kernels;
  const double cost = account.m_charged - std::exchange(account.m_charged_at_last_end, account.m_charged);
  account.m_kernel_cost = std::exchange(account.m_cost_known, true) ? (3 * account.m_kernel_cost + cost) / 4 : cost;
  const double slack = memory_ns + remembered_kernels * account.m_kernel_cost;
  account.m_position = std::clamp(account.m_position, m_floor - slack, m_floor + slack);
}

void fair_shares::start_long_kernel(share& account) {
  ++account.m_long_kernels;
  ++m_long_kernels;
}

void fair_shares::end_long_kernel(share& account) {
  --account.m_long_kernels;
  --m_long_kernels;
}

void fair_shares::start_brief_kernel(share& account, std::chrono::nanoseconds load) {
  if (const std::optional<double> part = part_beside_long_kernels(account)) {
    account.m_paid_at = std::max(account.m_paid_at, m_now - longest_burst) +
                        std::chrono::duration_cast<std::chrono::nanoseconds>(load / *part);
  }
}

std::optional<double> fair_shares::part_beside_long_kernels(const share& account) const {
  if (m_long_kernels == account.m_long_kernels) return std::nullopt;
  double weights = account.m_weight;
  bool overtakes = false;
  for (const share* rival : m_active) {
    if (rival == &account || !rival->m_open || rival->m_priority != account.m_priority) continue;
    weights += rival->m_weight;
    overtakes |= rival->m_long_kernels != 0;
  }
  return overtakes ? std::optional{account.m_weight / weights} : std::nullopt;
}

bool fair_shares::are_unlike(const share& one, const share& other) const {
  if (one.weight() != other.weight()) return true;
  const auto [shorter, longer] = std::minmax(one.m_filling_time, other.m_filling_time);
  if ((one.m_is_wide || other.m_is_wide) && shorter != filling_time{}) return true;
  return is_sliced(one) && is_sliced(other) && longer > unlike_lengths * shorter;
}

bool fair_shares::holds_back(share& account, filling_time filling) {
  account.m_filling_time = filling;
  if (account.m_paid_at > m_now && part_beside_long_kernels(account)) return true;
  if (has_equal_weights() && filling == filling_time{}) return false;

  bool lacks_room = false;
  for (const share* rival : m_active) {
    if (!rival->m_open || rival->m_priority < account.m_priority || !are_unlike(account, *rival)) continue;
    const bool backlogged = rival->m_kernels != 0 || rival->m_expected_until > m_now;
    if (backlogged && account.standing() > rival->standing() + quantum_ns) return true;
    // A kernel that seems never to end may be waiting for this very one.
    lacks_room |=
        filling != filling_time{} && rival->m_filling != 0 && rival->m_position < account.m_position + memory_ns;
  }
  if (lacks_room && account.m_lanes == 0) {
    account.m_expected_until = m_now + waiting_expectation;
    activate(account);
  }
  return lacks_room;
}

std::optional<fair_shares::time_point> fair_shares::next_review() const {
  std::optional<time_point> soonest;
  for (const share* each : m_active) {
    if (each->m_expected_until > m_now) soonest = std::min(soonest.value_or(time_point::max()), each->m_expected_until);
  }
  return soonest;
}

}  // namespace clmux::server
