#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <numeric>

namespace clmux::server {

/// The device memory that one user holds on the node, in a segment that the supervisor shares with each worker that
/// serves them. A worker writes only its own entry, which the supervisor zeroes when it has reaped that worker. It adds
/// to the entry first and reads the total afterwards, so two workers cannot both take the last of the limit.
struct memory_ledger {
  static constexpr std::size_t max_workers = 1024;

  std::array<std::atomic<std::uint64_t>, max_workers> lines;

  [[nodiscard]] std::uint64_t total() const { return std::accumulate(lines.begin(), lines.end(), std::uint64_t{0}); }
};

}  // namespace clmux::server
