#include "server/worker/shares.hpp"

#include <algorithm>
#include <limits>
#include <utility>

namespace clmux::server {
namespace {

/// How far ahead a session may get before it is held back.
constexpr double quantum_ns = 1e6;
/// A lead or a lag counts up to this and a few kernels, so that nobody pays for long for what nobody else wanted.
constexpr double memory_ns = 100e6;
constexpr double remembered_kernels = 4;
/// The device is kept for an expected session for at most this, and for at most a quarter of one of its kernels.
constexpr double longest_expectation_ns = 2e6;

}  // namespace

void fair_shares::open(share& account) {
  account.m_open = true;
  count_weight(account, 1);
}

void fair_shares::close(share& account) {
  count_weight(account, -1);
  account.m_open = false;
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
  const auto passed = static_cast<double>(std::chrono::nanoseconds{now - std::exchange(m_now, now)}.count());
  std::erase_if(m_active, [now](const share* each) { return each->m_lanes == 0 && each->m_expected_until <= now; });
  if (m_busy_lanes == 0) return;
  const double per_lane = passed / static_cast<double>(m_busy_lanes);
  double hindmost = std::numeric_limits<double>::max();
  for (share* each : m_active) {
    const double charge = per_lane * static_cast<double>(each->m_lanes);
    each->m_charged += charge;
    each->m_position += charge / each->m_weight;
    hindmost = std::min(hindmost, each->m_position);
  }
  m_floor = std::max(m_floor, hindmost);
}

void fair_shares::arrive(share& account) {
  if (account.m_expected_until <= m_now) account.m_position = std::max(account.m_position, m_floor);
}

void fair_shares::take_lane(share& account) {
  ++m_busy_lanes;
  if (account.m_lanes++ == 0 && std::ranges::find(m_active, &account) == m_active.end()) m_active.push_back(&account);
}

void fair_shares::leave_lane(share& account) {
  --m_busy_lanes;
  if (--account.m_lanes != 0) return;
  if (account.m_open && m_weights.size() > 1) {
    const double expected_ns = std::min(account.m_kernel_cost / 4, longest_expectation_ns);
    account.m_expected_until = m_now + std::chrono::nanoseconds{static_cast<std::int64_t>(expected_ns)};
  } else {
    std::erase(m_active, &account);
  }
}

void fair_shares::end_kernel(share& account) {
  --account.m_kernels;
  const double cost = account.m_charged - std::exchange(account.m_charged_at_last_end, account.m_charged);
  account.m_kernel_cost = std::exchange(account.m_cost_known, true) ? (3 * account.m_kernel_cost + cost) / 4 : cost;
  const double slack = memory_ns + remembered_kernels * account.m_kernel_cost;
  account.m_position = std::clamp(account.m_position, m_floor - slack, m_floor + slack);
}

bool fair_shares::holds_back(const share& account) const {
  if (m_weights.size() <= 1) return false;
  return std::ranges::any_of(m_active, [&](const share* rival) {
    const bool backlogged = rival->m_open && (rival->m_kernels != 0 || rival->m_expected_until > m_now);
    return backlogged && rival->m_weight != account.m_weight && account.standing() > rival->standing() + quantum_ns;
  });
}

std::optional<fair_shares::time_point> fair_shares::next_review() const {
  std::optional<time_point> soonest;
  for (const share* each : m_active) {
    if (each->m_expected_until > m_now) soonest = std::min(soonest.value_or(time_point::max()), each->m_expected_until);
  }
  return soonest;
}

}  // namespace clmux::server
