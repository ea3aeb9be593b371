#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace clmux::ctl {

/// What a run was doing at an instant. If several activities were under way, the instant counts for the one that is
/// listed first.
enum class activity : std::uint8_t { kernels, transfers, builds, start_up, waiting, own };

/// Divides a run's time among activities, from intervals that come in any order and may overlap.
class run_time {
 public:
  /// In nanoseconds. They add up to the run's length.
  struct totals : std::array<std::uint64_t, static_cast<std::size_t>(activity::own) + 1> {
    std::uint64_t& of(activity what) { return at(static_cast<std::size_t>(what)); }
  };

  /// Past `most_intervals`, the older intervals are folded into the totals. An interval that arrives later and reaches
  /// back into that period gets only the time that was still counted as `own`.
  explicit run_time(std::uint64_t start_ns, std::size_t most_intervals = std::size_t{1} << 19)
      : m_settled_ns{start_ns}, m_start_ns{start_ns}, m_most_intervals{most_intervals} {}

  void add(activity what, std::uint64_t start_ns, std::uint64_t end_ns);
  totals finish(std::uint64_t end_ns);

 private:
  struct interval {
    std::uint64_t start_ns = 0;
    std::uint64_t end_ns = 0;
    activity what{};
  };

  void settle(std::uint64_t until_ns);

  /// `m_totals` has all the time before this, and `m_intervals` only what follows.
  std::uint64_t m_settled_ns;
  std::uint64_t m_start_ns;
  std::size_t m_most_intervals;
  totals m_totals{};
  std::vector<interval> m_intervals;
};

}  // namespace clmux::ctl
