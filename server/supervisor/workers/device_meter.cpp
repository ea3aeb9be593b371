#include "server/supervisor/workers/device_meter.hpp"

#include <algorithm>

namespace clmux::supervisor {
namespace {

using meter_time = std::chrono::duration<double, std::milli>;

/// A worker that has work reports this often. One that has missed a report has none.
constexpr meter_time usual_interval{100};
constexpr meter_time longest_interval{220};

}  // namespace

double device_meter::note(pid_t worker, std::chrono::nanoseconds busy, common::clock::time_point now) {
  std::erase_if(m_claims, [&](const auto& each) { return now - each.second.at > longest_interval; });
  const auto [own, is_new] = m_claims.try_emplace(worker);
  const meter_time passed = is_new ? usual_interval : meter_time{now - own->second.at};
  // A report that comes early, for a census or a session's end, says too little by itself.
  const meter_time earlier = std::max(usual_interval - passed, meter_time{});
  own->second = {std::min(1.0, (own->second.load * earlier + busy) / (earlier + passed)), now};

  double total = 0;
  for (const auto& [pid, each] : m_claims) total += each.load;
  return 1 / std::max(1.0, total);
}

}  // namespace clmux::supervisor
