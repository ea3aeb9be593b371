#include "server/worker/scheduler/hold_ups.hpp"

#include <algorithm>
#include <utility>

namespace clmux::server {
namespace {

/// A kernel counts as brief beside one that is this many times as long.
constexpr int brevity = 8;
/// A move needs a further worker. So a session moves only after this much `blame`, from at least four kernels.
constexpr std::chrono::milliseconds blame_for_a_move{200};
constexpr auto most_blame_for_a_kernel = blame_for_a_move / 4;

hold_ups::duration between(std::uint64_t from_ns, std::uint64_t to_ns) {
  return hold_ups::duration{to_ns - std::min(from_ns, to_ns)};
}

}  // namespace

bool hold_ups::note(const ended_kernel& kernel) {
  record& own = m_records[kernel.session];
  const duration taken = between(kernel.start_ns, kernel.end_ns);
  own.taken = {taken, own.taken[0], own.taken[1]};
  const duration latency = between(kernel.ready_ns, kernel.end_ns);
  if (latency < m_long_kernel / 2) return false;

  const duration steady = std::ranges::min(own.taken);
  if (latency >= brevity * kernel.least) {
    own.delayed_least = kernel.least;
    own.delayed_steady = steady;
    own.delayed_until_ns = kernel.end_ns;
  }
  const duration least = std::min(kernel.least, taken);
  if (!kernel.fills_device || std::max(least, steady) < m_long_kernel) return false;
  const auto outlasts = [&](duration length, duration other) {
    return length >= m_long_kernel && length / brevity >= other;
  };
  // A kernel that this one delayed has yet to end, so the evidence is from the last one or two before it.
  const bool delays_others = std::ranges::any_of(m_records, [&](const auto& each) {
    const auto& [session, other] = each;
    return session != kernel.session && between(other.delayed_until_ns, kernel.end_ns) <= 3 * latency &&
           (outlasts(least, other.delayed_least) || outlasts(steady, other.delayed_steady));
  });
  const duration step = std::min<duration>(taken, most_blame_for_a_kernel);
  own.blame = delays_others ? own.blame + step : std::max(own.blame - step / 2, duration{});
  return own.blame >= blame_for_a_move && !std::exchange(own.is_named, true);
}

}  // namespace clmux::server
