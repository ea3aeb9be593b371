#include <sys/resource.h>

#include <random>

#include <fmt/core.h>
#include <CLI/CLI.hpp>

#include "tests/stress/modes.hpp"

namespace {

using namespace clmux::test::stress;

constexpr const char* summary =
    R"(Many processes run random graphs on private daemons and check every result, while clients are killed
and stopped, and workers and daemons are killed and replaced. It fails on a wrong result, a hang, a
client's death, an error that no fault explains, or a leak in the daemon and the workers that last.)";

constexpr const char* faults_help = R"(What to do besides killing and stopping clients; each happens at least once
  worker   SIGKILL a worker
  daemon   SIGKILL a daemon, and start another
  restart  SIGTERM a daemon, and start another at once
  orphan   kill a client whose kernel is endless
  overrun  run a kernel past its kernel_time)";

/// Each client costs this process three descriptors.
void allow_many_children() {
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &files);
}

}  // namespace

int main(int count, char** arguments) {
  soak_options options{.seed = std::random_device{}()};
  std::size_t device = 0;
  std::size_t clients = 1000;
  std::size_t kills = 10;
  std::size_t mebibytes = 4096;
  double seconds = 5;
  double crash_seconds = 60;
  unsigned kernel_microseconds = 2000;

  CLI::App app{summary, "clmux-stress"};
  app.require_subcommand(0, 1);
  app.option_defaults()->always_capture_default();
  app.add_option("--minutes", options.minutes, "How long to go on after warming up")->check(CLI::Range(0.0, 1e5));
  app.add_option("--seed", options.seed, "Fixes the graphs and the order of faults, though not their timing")
      ->default_str("random");
  app.add_option("--clients", options.clients, "How many at a time, in three domains")->check(CLI::Range(6, 999));
  app.add_option("--devices", options.devices, "Their indices")->delimiter(',')->default_str("0,1");
  app.add_option("--faults", options.faults, faults_help)
      ->delimiter(',')
      ->check(CLI::IsMember{std::vector{options.faults}}.description(""));
  app.add_option("--deadline", options.deadline_seconds, "The seconds without progress that count as a hang");

  auto* crowd = app.add_subcommand("crowd", "Attach many clients at once, and report the memory per idle session");
  crowd->add_option("--clients", clients, "How many")->check(CLI::Range(1, 100'000));
  auto* recovery = app.add_subcommand("recovery", "Report the time from a worker's death to the next right result");
  recovery->add_option("--kills", kills, "How many, some seconds apart")->check(CLI::Range(1, 100'000));
  auto* crashes = app.add_subcommand("crashes", "Report what a neighbour that keeps crashing costs a busy client");
  crashes->add_option("--seconds", crash_seconds, "For each kind of neighbour")->check(CLI::PositiveNumber);
  auto* shares = app.add_subcommand("shares", "Report how unequal weights and queues share a saturated device");
  shares->add_option("--seconds", seconds, "For each pattern of launches")->check(CLI::PositiveNumber);
  shares->add_option("--kernel-us", kernel_microseconds, "A kernel's length")->check(CLI::Range(1, 10'000'000));
  auto* idle = app.add_subcommand("idle", "Report whether an idle client's device memory outlives a neighbour's crash");
  idle->add_option("--mebibytes", mebibytes, "How much it holds")->check(CLI::Range(1, 1'000'000));
  auto* latency = app.add_subcommand("latency", "Time tiny kernels beside long ones, directly and through clmux");
  latency->add_option("--seconds", seconds, "For each run")->check(CLI::Range(0.01, 60.0));
  for (auto* each : {crowd, recovery, crashes, shares, idle, latency})
    each->add_option("--device", device, "Its index");
  CLI11_PARSE(app, count, arguments);

  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  allow_many_children();
  const bool soaks = app.get_subcommands().empty();
  try {
    if (*crowd) measure_crowd(device, clients);
    if (*recovery) measure_recovery(device, kills);
    if (*crashes) measure_crashes(device, crash_seconds);
    if (*idle) measure_idle(device, mebibytes);
    if (*latency) measure_latency(device, seconds);
    if (*shares) measure_shares(device, seconds, kernel_microseconds);
    if (!soaks) return EXIT_SUCCESS;
    fmt::print("seed {}\n", options.seed);
    soak(options);
    fmt::print("passed\n");
    return EXIT_SUCCESS;
  } catch (const std::exception& failure) {
    fmt::print(stderr, "--- FAILED:\n{}\n", failure.what());
    if (soaks) fmt::print(stderr, "To repeat it, give the same options and --seed {}\n", options.seed);
    return EXIT_FAILURE;
  }
}
