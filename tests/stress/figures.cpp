// Measurements. They check every result, and assert nothing of time or size.

#include <algorithm>
#include <array>
#include <deque>
#include <sstream>
#include <thread>
#include <utility>

#include <fmt/core.h>

#include "tests/stress/footprint.hpp"
#include "tests/stress/modes.hpp"

namespace clmux::test::stress {
namespace {

const std::string label = "measured";

void with_site(std::size_t device, const std::function<void(const site&)>& measure, const std::string& more = {}) {
  const site home{more};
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
  for (const bool has_spare : {false, true}) {
    const auto measure = [&](const site& home) {
      process puppet = checked_puppet(home, device);
      std::vector<double> times;
      while (times.size() < kills) {
        // Crashes in quick succession would measure the back-off.
        if (!times.empty()) std::this_thread::sleep_for(7s);
        if (has_spare) home.await_spare();
        const pid_t worker = home.worker_for(label, device);
        if (worker == 0) throw std::runtime_error{"a working client has no worker in the daemon's status"};
        const auto killed = clock::now();
        ::kill(worker, SIGKILL);
        times.push_back(seconds_in(time_from(ask(puppet, "recover", "right")) - killed));
        if (home.worker_for(label, device) == worker) throw std::runtime_error{"a killed worker still serves"};
      }
      dismiss(puppet);
      std::ranges::sort(times);
      fmt::print(
          "from a worker's SIGKILL to the next right result, {} a spare, over {} kills: median {:.3f} s, worst {:.3f} "
          "s\n",
          has_spare ? "with" : "without", kills, (times[(kills - 1) / 2] + times[kills / 2]) / 2, times.back());
    };
    with_site(device, measure, fmt::format("\n[[device]]\nspare_worker = {}\n", has_spare));
  }
}

void measure_crashes(std::size_t device, double seconds) {
  for (const bool is_renewed : {false, true}) {
    with_site(device, [&](const site& home) {
      process bystander = checked_puppet(home, device);
      std::optional<process> culprit;
      bystander.write("work\n");
      std::size_t crashes = 0;
      for (const auto end = clock::now() + seconds * 1s; clock::now() < end; ++crashes) {
        if (is_renewed || !culprit) {
          culprit.emplace(home.start_puppet(label, device));
          expect(*culprit, "ready");
        }
        culprit->write("crash\n");
        expect(*culprit, "crashed");
      }
      bystander.write("report\n");
      std::array<std::uint64_t, 3> report{};
      std::istringstream{bystander.read_line()} >> report[0] >> report[1] >> report[2];
      dismiss(bystander);
      fmt::print(
          "beside {} crashes of {}, a busy client had {} errors and {} right results, and waited at most {:.2f} s\n",
          crashes, is_renewed ? "new processes" : "one process", report[0], report[2],
          static_cast<double>(report[1]) / 1e9);
    });
  }
}

void measure_idle(std::size_t device, std::size_t mebibytes) {
  with_site(device, [&](const site& home) {
    process idle = checked_puppet(home, device);
    idle.write(fmt::format("hold {}\n", mebibytes));
    expect(idle, "held");
    process culprit = checked_puppet(home, device);
    culprit.write("crash\n");
    expect(culprit, "crashed");
    idle.write("inspect\n");
    fmt::print("after a neighbour's crash, an idle client's {} MiB were {}\n", mebibytes,
               idle.read_line() == "kept" ? "all right, with no error" : "reported as lost");
    dismiss(idle);
  });
}

void measure_latency(std::size_t device, double seconds) {
  with_site(device, [&](const site& home) {
    fmt::print("{:<8} {:>12} {:>10} {:>10} {:>14} {:>14}\n", "", "tiny, per s", "median us", "99th us", "long, alone",
               "long, beside");
    std::uint64_t rounds = 0;
    for (const bool is_direct : {true, false}) {
      const auto start = [&] {
        const std::vector<std::string> role{"launcher", std::to_string(device)};
        process made = is_direct ? site::start_directly(role) : home.start_client(role, label);
        expect(made, "ready");
        return made;
      };
      const auto order = [](process& launcher, std::uint64_t its_rounds, double its_seconds) {
        launcher.write(fmt::format("run {} {:.0f}\n", its_rounds, 1000 * its_seconds));
      };
      const auto figures_of = [](process& launcher) {
        std::array<double, 3> figures{};
        std::istringstream{launcher.read_line()} >> figures[0] >> figures[1] >> figures[2];
        return figures;
      };
      process slow = start();
      process tiny = start();
      if (is_direct) rounds = ask(slow, "calibrate 25000");
      order(slow, rounds, seconds);
      const double alone = figures_of(slow)[0];
      // The first round lets a worker move, if it is going to.
      std::array<double, 3> quick{};
      double beside = 0;
      for (int round = 0; round < 2; ++round) {
        order(slow, rounds, seconds);
        order(tiny, 0, seconds);
        quick = figures_of(tiny);
        beside = figures_of(slow)[0];
      }
      fmt::print("{:<8} {:>12.0f} {:>10.0f} {:>10.0f} {:>12.1f}/s {:>12.1f}/s\n", is_direct ? "direct" : "clmux",
                 quick[0], quick[1], quick[2], alone, beside);
      for (process* each : {&slow, &tiny}) dismiss(*each);
    }
  });
}

void measure_shares(std::size_t device, double seconds, unsigned kernel_microseconds) {
  with_site(device, [&](const site& home) {
    process first = checked_puppet(home, device);
    const std::uint64_t rounds = ask(first, fmt::format("calibrate {}", kernel_microseconds));
    dismiss(first);
    fmt::print("kernels of about {} us completed in {} s\n{:<32} {:>10} {:>10} {:>8} {:>8}\n", kernel_microseconds,
               seconds, "patterns and weights", "first", "second", "share", "ratio");
    for (const auto& [pattern, other, weight] : {std::tuple{"chain", "chain", 3},
                                                 {"independent", "independent", 3},
                                                 {"wait", "wait", 3},
                                                 {"chain", "queues", 1}}) {
      std::array puppets{checked_puppet(home, device), checked_puppet(home, device)};
      home.limit(puppets[1].pid(), fmt::format("weight={}", weight));
      puppets[0].write(fmt::format("flood {} {}\n", pattern, rounds));
      puppets[1].write(fmt::format("flood {} {}\n", other, rounds));
      const auto completed = [&] { return std::array{ask(puppets[0], "count"), ask(puppets[1], "count")}; };
      if (!eventually([&] { return std::ranges::min(completed()) >= 16; }))
        throw std::runtime_error{"a client starves"};

      const auto before = completed();
      std::this_thread::sleep_for(seconds * 1s);
      const auto after = completed();
      const auto light = static_cast<double>(after[0] - before[0]);
      const auto heavy = static_cast<double>(after[1] - before[1]);
      fmt::print("{:<32} {:>10.0f} {:>10.0f} {:>7.1f}% {:>8.2f}\n", fmt::format("{} 1, {} {}", pattern, other, weight),
                 light, heavy, 100 * heavy / (light + heavy), heavy / light);
      for (process& each : puppets) each.close_input();
      for (process& each : puppets) dismiss(each);
    }
  });
}

}  // namespace clmux::test::stress
