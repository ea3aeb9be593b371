#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace clmux::ctl {

/// What a profile has found. Times are in nanoseconds.
struct run_figures {
  // These add up to `total`.
  std::uint64_t start_up = 0;
  std::uint64_t builds = 0;
  std::uint64_t transfers = 0;
  std::uint64_t kernels = 0;
  std::uint64_t others = 0;
  std::uint64_t launching = 0;
  std::uint64_t own = 0;
  std::uint64_t total = 0;

  std::uint64_t compiled_builds = 0;
  std::uint64_t cached_builds = 0;
  /// Of programs that the same session had built before.
  std::uint64_t repeated_builds = 0;
  /// Whether those that were compiled took longer together than those that were cached.
  bool mostly_compiled = false;
  /// The reads, writes, copies and mappings; or for a program that makes none, its uploads and downloads.
  std::uint64_t transfer_count = 0;
  std::uint64_t transfer_bytes = 0;
  std::uint64_t launches = 0;
  /// Whether most of the waiting came from waits far longer than a launch takes.
  bool has_long_waits = false;
  /// The kernel that took most time, and its part of all the kernels' time.
  std::string longest_kernel;
  double longest_kernels_part = 0;
  /// If not, `own` also has the time of whatever is missing.
  bool is_complete = true;
};

/// At most two lines, the weightiest first. Each is about a quarter of the run or more.
std::vector<std::string> advice_for(const run_figures& run);

}  // namespace clmux::ctl
