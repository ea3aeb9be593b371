// Measurements. They check every result, and assert nothing of time or size.

#include <algorithm>
#include <array>
#include <deque>
#include <thread>
#include <utility>

#include <fmt/core.h>

#include "tests/stress/footprint.hpp"
#include "tests/stress/modes.hpp"

namespace clmux::test::stress {
namespace {

const std::string label = "measured";

void with_site(std::size_t device, const std::function<void(const site&)>& measure) {
  const site home;
  const std::vector<std::string> names = home.devices();
  if (device >= names.size())
    throw std::runtime_error{fmt::format("there is no device {}: see `clmuxctl devices`", device)};
  fmt::print("device {}: {}\n", device, names[device]);
  try {
    measure(home);
  } catch (const std::exception& /*failure*/) {
    home.dump();
    throw;
  }
}

std::uint64_t ask(process& puppet, const std::string& order, const std::string& answer = {}) {
  puppet.write(order + '\n');
  return std::stoull(expect(puppet, answer));
}

process checked_puppet(const site& home, std::size_t device) {
  process puppet = home.start_puppet(label, device);
  expect(puppet, "ready");
  ask(puppet, "check", "right");
  return puppet;
}

counts daemon_counts(const site& home, std::size_t device) {
  counts sum = process_counts(home.server.pid());
  for (const auto& [name, count] : process_counts(home.worker_for(label, device))) sum[name] += count;
  return sum;
}

}  // namespace

void measure_crowd(std::size_t device, std::size_t clients) {
  with_site(device, [&](const site& home) {
    process first = checked_puppet(home, device);
    dismiss(first);
    const footprint warm{home};
    const counts before = daemon_counts(home, device);

    const auto start = clock::now();
    std::deque<process> crowd;
    while (crowd.size() < clients) crowd.push_back(home.start_puppet(label, device));
    for (process& each : crowd) expect(each, "ready");
    const auto attached = clock::now();
    for (process& each : crowd) each.write("check\n");
    for (process& each : crowd) expect(each, "right");
    const auto answered = clock::now();
    const std::int64_t sessions = home.workers().at(0).held.at("sessions");
    if (std::cmp_not_equal(sessions, clients))
      throw std::runtime_error{fmt::format("the worker has {} sessions", sessions)};
    fmt::print("{} clients attached in {:.1f} s, and all had right answers {:.2f} s later\n", clients,
               seconds_in(attached - start), seconds_in(answered - attached));

    fmt::print("{:<22} {:>10} {:>10} {:>12}\n", "supervisor and worker", "none", "all idle", "per session");
    for (const auto& [name, count] : daemon_counts(home, device)) {
      fmt::print("  {:<20} {:>10} {:>10} {:>12.2f}\n", name, before.at(name), count,
                 static_cast<double>(count - before.at(name)) / static_cast<double>(clients));
    }
    for (process& each : crowd) each.close_input();
    for (process& each : crowd) dismiss(each);
    const footprint emptied{home};
  });
}

void measure_recovery(std::size_t device, std::size_t kills) {
  with_site(device, [&](const site& home) {
    process puppet = checked_puppet(home, device);
    std::vector<double> times;
    while (times.size() < kills) {
      // Crashes in quick succession would measure the back-off.
      if (!times.empty()) std::this_thread::sleep_for(7s);
      const pid_t worker = home.worker_for(label, device);
      if (worker == 0) throw std::runtime_error{"a working client has no worker in the daemon's status"};
      const auto killed = clock::now();
      ::kill(worker, SIGKILL);
      times.push_back(seconds_in(time_from(ask(puppet, "recover", "right")) - killed));
      if (home.worker_for(label, device) == worker) throw std::runtime_error{"a killed worker still serves"};
    }
    dismiss(puppet);
    std::ranges::sort(times);
    fmt::print("from a worker's SIGKILL to the next right result, over {} kills: median {:.3f} s, worst {:.3f} s\n",
               kills, (times[(kills - 1) / 2] + times[kills / 2]) / 2, times.back());
  });
}

void measure_shares(std::size_t device, double seconds, unsigned kernel_microseconds) {
  with_site(device, [&](const site& home) {
    process first = checked_puppet(home, device);
    const std::uint64_t rounds = ask(first, fmt::format("calibrate {}", kernel_microseconds));
    dismiss(first);
    fmt::print("kernels of about {} us completed in {} s\n{:<12} {:>10} {:>10} {:>8} {:>8}\n", kernel_microseconds,
               seconds, "pattern", "weight 1", "weight 3", "share", "ratio");
    for (const char* pattern : {"chain", "independent", "wait"}) {
      std::array puppets{checked_puppet(home, device), checked_puppet(home, device)};
      home.limit(puppets[1].pid(), "weight=3");
      for (process& each : puppets) each.write(fmt::format("flood {} {}\n", pattern, rounds));
      const auto completed = [&] { return std::array{ask(puppets[0], "count"), ask(puppets[1], "count")}; };
      if (!eventually([&] { return std::ranges::min(completed()) >= 16; }))
        throw std::runtime_error{"a client starves"};

      const auto before = completed();
      std::this_thread::sleep_for(seconds * 1s);
      const auto after = completed();
      const auto light = static_cast<double>(after[0] - before[0]);
      const auto heavy = static_cast<double>(after[1] - before[1]);
      fmt::print("{:<12} {:>10.0f} {:>10.0f} {:>7.1f}% {:>8.2f}\n", pattern, light, heavy,
                 100 * heavy / (light + heavy), heavy / light);
      for (process& each : puppets) each.close_input();
      for (process& each : puppets) dismiss(each);
    }
  });
}

}  // namespace clmux::test::stress
