#include "client/ctl/profile/run_time.hpp"

#include <algorithm>

namespace clmux::ctl {

void run_time::add(activity what, std::uint64_t start_ns, std::uint64_t end_ns) {
  start_ns = std::max(start_ns, m_start_ns);
  if (end_ns <= start_ns) return;
  if (start_ns < m_settled_ns) {
    const std::uint64_t late_ns = std::min(std::min(end_ns, m_settled_ns) - start_ns, m_totals.of(activity::own));
    m_totals.of(activity::own) -= late_ns;
    m_totals.of(what) += late_ns;
  }
  if (end_ns > m_settled_ns) m_intervals.push_back({std::max(start_ns, m_settled_ns), end_ns, what});
  if (m_intervals.size() <= m_most_intervals) return;
  const auto middle = m_intervals.begin() + std::ssize(m_intervals) / 2;
  std::ranges::nth_element(m_intervals, middle, {}, &interval::end_ns);
  settle(middle->end_ns);
}

run_time::totals run_time::finish(std::uint64_t end_ns) {
  settle(std::max(end_ns, m_settled_ns));
  return m_totals;
}

void run_time::settle(std::uint64_t until_ns) {
  std::ranges::sort(m_intervals, {}, &interval::start_ns);
  // For each activity, the end of the latest interval that has begun.
  totals busy_until{};
  busy_until.of(activity::own) = until_ns;
  const auto advance_to = [&](std::uint64_t time_ns) {
    for (std::size_t what = 0; what < busy_until.size(); ++what) {
      const std::uint64_t reached_ns = std::clamp(busy_until.at(what), m_settled_ns, time_ns);
      m_totals.at(what) += reached_ns - m_settled_ns;
      m_settled_ns = reached_ns;
    }
  };
  for (interval& each : m_intervals) {
    if (each.start_ns >= until_ns) break;
    advance_to(each.start_ns);
    busy_until.of(each.what) = std::max(busy_until.of(each.what), each.end_ns);
    each.start_ns = until_ns;
  }
  advance_to(until_ns);
  std::erase_if(m_intervals, [&](const interval& each) { return each.end_ns <= until_ns; });
}

}  // namespace clmux::ctl
