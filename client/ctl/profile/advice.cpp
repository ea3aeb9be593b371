#include "client/ctl/profile/advice.hpp"

#include <map>

#include <fmt/core.h>

#include "common/base/text.hpp"

namespace clmux::ctl {
namespace {

std::string about_builds(const run_figures& run) {
  if (run.compiled_builds + run.cached_builds == 0)
    return "Each of them failed, or had not ended when the program did.";
  if (!run.mostly_compiled && run.repeated_builds != 0)
    return fmt::format("Some programs were built again (repeats: {}): build each once, and keep it.",
                       run.repeated_builds);
  if (!run.mostly_compiled)
    return fmt::format(
        "Most of that was spent loading cached programs ({}). A worker keeps them loaded, within the daemon's "
        "`idle_timeout` and `program_cache`.",
        run.cached_builds);
  return fmt::format(
      "clmux keeps what it has compiled (programs: {}), so the next run is faster if its sources and options are the "
      "same.",
      run.compiled_builds);
}

std::string about_transfers(const run_figures& run) {
  constexpr std::uint64_t small_transfer = 64 << 10;
  constexpr std::uint64_t many = 100;
  if (run.transfer_count >= many && run.transfer_bytes / run.transfer_count < small_transfer)
    return fmt::format("There were {} of {} on average: combine them into fewer.", run.transfer_count,
                       common::size_text(run.transfer_bytes / run.transfer_count));
  return "Keep data on the device between kernels, and read back only what the host needs.";
}

std::string about_launching(const run_figures& run) {
  if (run.has_long_waits)
    return "Some launches were slow, as when a driver compiles a kernel for a new work-group size. It keeps that for "
           "the next run.";
  return fmt::format("There were {} kernels: enqueue more of them before each wait, or give each more work.",
                     run.launches);
}

}  // namespace

std::vector<std::string> advice_for(const run_figures& run) {
  // A shorter time is not worth any advice.
  constexpr std::uint64_t least_ns = 100'000'000;
  std::multimap<std::uint64_t, std::string, std::greater<>> found;
  const auto consider = [&](std::uint64_t time, const char* subject, const std::string& cure) {
    if (time >= least_ns && time >= run.total / 4)
      found.emplace(time,
                    fmt::format("{} took {}% of the run. {}", subject, (time * 100 + run.total / 2) / run.total, cure));
  };
  consider(run.start_up, "Start-up", "Keep a daemon running, and raise its `idle_timeout`, so that a worker is ready.");
  consider(run.builds, "Builds", about_builds(run));
  consider(run.transfers, "Transfers", about_transfers(run));
  if (!run.longest_kernel.empty())
    consider(run.kernels, "Kernels",
             fmt::format("Look first at `{}`, which took {:.0f}% of their time.", common::printable(run.longest_kernel),
                         run.longest_kernels_part * 100));
  consider(run.others, "Waiting for others",
           "`clmuxctl top` shows who else uses the device: ask for a higher `weight`, or choose another device.");
  consider(run.launching, "Launching", about_launching(run));
  if (run.is_complete && run.launches != 0 && run.own >= run.total / 2)
    consider(run.own, "The program's own code",
             "It gave the device no work in that time: profile the host's side, or run several copies at once.");

  std::vector<std::string> lines;
  for (auto each = found.begin(); each != found.end() && lines.size() < 2; ++each) lines.push_back(each->second);
  return lines;
}

}  // namespace clmux::ctl
