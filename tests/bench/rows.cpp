#include "tests/bench/rows.hpp"

#include <algorithm>
#include <cmath>
#include <sstream>
#include <thread>

#include <fmt/format.h>

#include "tests/bench/gauges.hpp"
#include "tests/bench/workload.hpp"

namespace clmux::bench {
namespace {

constexpr std::size_t usual_crowd = 8;

figure rate(std::string title, double target, const char* unit = "launches/s") {
  return {std::move(title), unit, sense::higher, target};
}
figure cost(std::string title, double target, const char* unit) {
  return {std::move(title), unit, sense::lower, target};
}

void sleep_until(std::int64_t time_ns) { std::this_thread::sleep_for(std::chrono::nanoseconds{time_ns - now_ns()}); }

/// Up and down.
std::pair<double, double> gigabytes_a_second(team& tenants, std::size_t tenant, const std::string& request,
                                             std::size_t mib) {
  std::pair<double, double> times;
  std::istringstream{tenants.ask(tenant, request)} >> times.first >> times.second;
  return {static_cast<double>(mib << 20) / times.first, static_cast<double>(mib << 20) / times.second};
}

}  // namespace

comparison::comparison(const settings& chosen)
    : m_settings{chosen}, m_run_ns{std::llround(chosen.seconds * 1e9)}, m_daemon{chosen.config} {
  m_commands.clmux = {{test::test_path("bench-clmux-tenant")}, m_daemon.client_environment()};
  const team first{m_commands.clmux, 1};
  m_backend = first.backend_in(m_daemon);
  std::istringstream facts{first.greeting()};
  std::getline(facts >> m_is_cpu >> m_compute_units >> std::ws, m_device_name);
  m_commands.direct = {
      {chosen.baseline.empty() ? test::test_path("bench-direct-tenant") : chosen.baseline, m_device_name}};
  if (chosen.opencl) m_commands.clmux = {m_commands.direct.arguments, m_daemon.opencl_environment()};
}

std::vector<figure> comparison::measure(char row) {
  const auto eight = [](const order& each) { return std::vector(usual_crowd, each); };
  const std::size_t many = m_settings.small ? usual_crowd : 64;
  switch (row) {
    case 'a':
      return crowd(rate("8 processes, 55 us kernels", under_cuda(23, target(14, 0.8, 12))), eight(launches_of(55)));
    case 'b': return crowd(rate("8 processes, 0.5 ms kernels", target(9, 0.95)), eight(launches_of(500)));
    case 'c': return mixed();
    case 'd': return beside_long_kernels();
    case 'e':
      return crowd(rate(fmt::format("{} processes, 55 us kernels", many), target(14, 0)),
                   std::vector(many, launches_of(55)));
    case 'f': return filling();
    case 'g':
      return alone(cost("1 process, tiny launch and wait", under_cuda(1.1, target(1.25, 2, 1.4)), "us"), launches(1));
    case 'h':
      return alone(cost("1 process, streamed launches", under_cuda(0.9, target(1.05, 2)), "us each"),
                   {.batch = 1000, .until_ns = m_run_ns});
    case 'i':
      return alone(cost("replay of a 100-kernel graph", under_cuda(0.4, target(1, 1.2)), "us"),
                   {.work = "graph", .until_ns = m_run_ns});
    case 'j': return transfers();
    case 'k': return start_up();
    case 'l': return device_memory();
    case 'm':
      return crowd(rate("8 processes, the demo's pictures", target(4, 0.9), "pictures/s"),
                   eight({.work = "picture", .until_ns = m_run_ns}));
    case 'n': return tail_latency();
    case 'o': return cpu_use();
    case 'p': return m_settings.opencl ? std::vector<figure>{} : published_table();
    case 'q': return tracing();
    case 'r': return m_settings.opencl ? ordinary_transfers() : std::vector<figure>{};
    case 's': return m_backend == "cuda" ? beside_moved_session() : std::vector<figure>{};
    default: throw std::invalid_argument{"there is no such row"};
  }
}

std::uint32_t comparison::steps_for(double microseconds, std::size_t items) {
  const std::string name =
      microseconds < 500 ? fmt::format("{} us", microseconds) : fmt::format("{} ms", microseconds / 1000);
  for (const calibration& known : m_kernels) {
    if (known.name == name && known.items == items) return known.steps;
  }
  // These tenants have gone before anything is timed, and their profiling queues with them.
  both<team> teams{{m_commands.direct, 1}, {m_commands.clmux, 1}};
  for (team* kind : {&teams.direct, &teams.clmux}) kind->tell_all(fmt::format("items {}", items));
  calibration kernel{name, items};
  const auto length_in = [&](team& kind) {
    return std::stod(kind.ask(0, fmt::format("length {}", kernel.steps))) / 1e3;
  };
  double length = length_in(teams.direct);
  for (int attempt = 0; attempt < 12 && std::abs(length / microseconds - 1) > 0.02; ++attempt) {
    // Growth is bounded, since a timer can give a very short kernel no length at all.
    const double factor = std::min(microseconds / length, 1000.0);
    kernel.steps = static_cast<std::uint32_t>(std::clamp(std::round(kernel.steps * factor), 1.0, 4e9));
    length = length_in(teams.direct);
  }
  kernel.microseconds = {length, length_in(teams.clmux)};
  teams.direct.dismiss();
  teams.clmux.dismiss();
  m_kernels.push_back(kernel);
  return kernel.steps;
}

order comparison::launches_of(double microseconds) { return launches(steps_for(microseconds, usual_items)); }

std::vector<order> comparison::tiny_beside_long() {
  constexpr std::int64_t margin_ns = 60'000'000;
  return {{.from_ns = margin_ns, .until_ns = margin_ns + m_run_ns},
          {.steps = launches_of(50'000).steps, .until_ns = 2 * margin_ns + m_run_ns}};
}

std::vector<figure> comparison::alternate(std::vector<figure> figures, std::size_t size, const sampler& sample,
                                          const std::string& preparation) {
  // While one kind runs, the other's tenants are blocked reading their input.
  both<team> teams{{m_commands.direct, size}, {m_commands.clmux, size}};
  for (team* kind : {&teams.direct, &teams.clmux}) {
    if (!preparation.empty()) kind->tell_all(preparation);
  }
  for (int run = 0; run < m_settings.runs; ++run) {
    const both<values> taken{sample(teams.direct, true), sample(teams.clmux, false)};
    for (std::size_t at = 0; at < figures.size(); ++at) {
      if (const auto value = taken.direct.at(at)) figures[at].samples.direct.push_back(*value);
      if (const auto value = taken.clmux.at(at)) figures[at].samples.clmux.push_back(*value);
    }
  }
  teams.clmux.check_backend(m_daemon, m_backend);
  teams.direct.dismiss();
  teams.clmux.dismiss();
  return figures;
}

std::vector<figure> comparison::crowd(const figure& rate, const std::vector<order>& orders,
                                      const std::string& preparation) {
  return alternate(
      {rate}, orders.size(), [&](team& tenants, bool) { return values{total_of(tenants.run(orders)).rate()}; },
      preparation);
}

std::vector<figure> comparison::alone(const figure& time, const order& work) {
  return alternate({time}, 1, [&](team& tenants, bool) { return values{1e6 / tenants.run({work})[0].rate()}; });
}

/// From 2.56 ms, each half as long as the last.
std::vector<figure> comparison::mixed() {
  const std::uint32_t longest = launches_of(2560).steps;
  std::vector<order> orders;
  while (orders.size() < usual_crowd) orders.push_back(launches(std::max(longest >> orders.size(), 1U)));
  return alternate(
      {rate("8 processes, mixed 0.02 to 2.6 ms", target(30, 0.95)), rate("  the 2.6 ms kernels among them", 0)},
      orders.size(), [&](team& tenants, bool) {
        const std::vector<tally> tallies = tenants.run(orders);
        return values{total_of(tallies).rate(), tallies[0].rate()};
      });
}

std::vector<figure> comparison::beside_long_kernels() {
  const std::vector<order> orders = tiny_beside_long();
  return alternate(
      {rate("tiny kernels beside a 50 ms tenant", target(120, 0)), rate("  the 50 ms kernels meanwhile", 0)},
      orders.size(), [&](team& tenants, bool) {
        const std::vector<tally> tallies = tenants.run(orders);
        return values{tallies[0].rate(), tallies[1].rate()};
      });
}

/// The driver time-slices the two workers' contexts.
std::vector<figure> comparison::beside_moved_session() {
  const std::vector orders(usual_crowd, launches_of(55));
  const std::vector<std::string> program{test::test_path("bench-loop-tenant"), "16", m_device_name};
  both<team> image_users{{{program, {}}, 1}, {{program, m_daemon.opencl_environment()}, 1}};
  // The margin covers the others' lead-in.
  const order images{.work = "image_1MiB", .until_ns = m_run_ns + 200'000'000};
  std::vector figures =
      alternate({rate("row a beside a process that uses images", 0), rate("  its images meanwhile", 0, "rounds/s")},
                orders.size(), [&](team& tenants, bool is_direct) {
                  team& neighbour = is_direct ? image_users.direct : image_users.clmux;
                  neighbour.begin({images});
                  const double launch_rate = total_of(tenants.run(orders)).rate();
                  const double image_rate = neighbour.collect()[0].rate();
                  neighbour.ask(0, "check image_1MiB");
                  return values{launch_rate, image_rate};
                });
  image_users.clmux.check_backend(m_daemon, "opencl");
  return figures;
}

std::vector<figure> comparison::filling() {
  const std::size_t items = m_compute_units * 8192;
  return crowd(rate("8 processes, 2 ms kernels that fill it", target(0.98, 0.97, 0.98)),
               std::vector(usual_crowd, launches(steps_for(2000, items))), fmt::format("items {}", items));
}

std::vector<figure> comparison::transfers() {
  const std::size_t mib = m_settings.small ? 16 : 256;
  const std::string request = fmt::format("move {}", (mib << 20) / sizeof(std::uint32_t));
  order long_kernels{.steps = launches_of(50'000).steps, .until_ns = m_settings.small ? m_run_ns : 500'000'000};
  // It counts only if the long kernels have outlasted it.
  const auto download_beside_them = [&](team& tenants) {
    for (;; long_kernels.until_ns *= 2) {
      const std::int64_t start = tenants.begin({long_kernels});
      sleep_until(start);
      const double down = gigabytes_a_second(tenants, 1, request, mib).second;
      const bool was_outlasted = now_ns() < start + long_kernels.until_ns;
      tenants.collect();
      if (was_outlasted) return down;
    }
  };
  return alternate(
      {rate(fmt::format("{} MiB up", mib), target(0.9, 0), "GB/s"),
       rate(fmt::format("{} MiB down", mib), target(0.9, 0), "GB/s"),
       {"  copied by the daemon for both", "MiB"},
       rate("  down, beside a 50 ms tenant", 0, "GB/s")},
      2,
      [&](team& tenants, bool is_direct) {
        const double before = moved_mib(m_daemon);
        const auto [up, down] = gigabytes_a_second(tenants, 1, request, mib);
        const double moved = moved_mib(m_daemon) - before;
        return values{up, down, is_direct ? std::nullopt : std::optional{moved}, download_beside_them(tenants)};
      },
      request);
}

std::vector<figure> comparison::ordinary_transfers() {
  std::vector<figure> figures;
  for (const std::size_t mib : m_settings.small ? std::vector<std::size_t>{16} : std::vector<std::size_t>{256, 16, 1}) {
    const std::string request = fmt::format("copy {}", (mib << 20) / sizeof(std::uint32_t));
    const double aim = mib > 1 ? target(0, 0, 1) : 0;
    const auto both_ways = [&](team& tenants) { return gigabytes_a_second(tenants, 0, request, mib); };
    std::ranges::move(
        alternate(
            {rate(fmt::format("{} MiB of ordinary memory, written", mib), aim, "GB/s"), rate("  and read", aim, "GB/s"),
             rate("  written to a new buffer", 0, "GB/s"), rate("  and read from it", 0, "GB/s")},
            1,
            [&](team& tenants, bool) {
              const auto [up, down] = both_ways(tenants);
              team newcomer{tenants.command(), 1};
              const auto [first_up, first_down] = both_ways(newcomer);
              newcomer.dismiss();
              return values{up, down, first_up, first_down};
            },
            request),
        std::back_inserter(figures));
  }
  return figures;
}

std::vector<figure> comparison::start_up() {
  // The idle tenants give both kinds their best case: the device is open and the program has been built before.
  return alternate({cost("process start to first result", target(0.2, 0.5), "ms")}, 1, [](team& idle, bool) {
    const std::int64_t start = now_ns();
    team newcomer{idle.command(), 1};
    const double milliseconds = static_cast<double>(now_ns() - start) / 1e6;
    newcomer.dismiss();
    return values{milliseconds};
  });
}

std::vector<figure> comparison::device_memory() {
  if (!used_device_mib(m_daemon, m_device_name)) return {};
  return alternate({{"device memory per extra process", "MiB"}}, 1, [&](team& idle, bool) {
    constexpr std::size_t extra = 4;
    const double before = used_device_mib(m_daemon, m_device_name).value();
    team newcomers{idle.command(), extra};
    const double growth = used_device_mib(m_daemon, m_device_name).value() - before;
    newcomers.dismiss();
    return values{growth / extra};
  });
}

std::vector<figure> comparison::tail_latency() {
  const std::vector<order> orders = tiny_beside_long();
  return alternate({cost("launch and wait, 99th percentile", 0, "us"),
                    cost("  beside 50 ms kernels and newcomers", 0, "us"), cost("  the worst of those", 0, "us")},
                   orders.size(), [&](team& tenants, bool) {
                     const double alone = tenants.run({launches(1)})[0].p99_us;
                     for (const std::int64_t end = tenants.begin(orders) + orders[0].until_ns; now_ns() < end;)
                       team{tenants.command(), 1}.dismiss();
                     const tally troubled = tenants.collect()[0];
                     return values{alone, troubled.p99_us, troubled.worst_us};
                   });
}

std::vector<figure> comparison::cpu_use() {
  const std::vector orders(usual_crowd, launches_of(55));
  return alternate(
      {{"CPU in row a: the processes", "cores"},
       {"  the daemon", "cores"},
       {"  the daemon, with all of them idle", "cores"}},
      orders.size(), [&](team& tenants, bool is_direct) {
        const std::vector<pid_t> daemon = processes_of(m_daemon);
        const auto cores_in_run_from = [&](std::int64_t start) {
          sleep_until(start);
          const double before = cpu_seconds_of(daemon);
          sleep_until(start + m_run_ns);
          return (cpu_seconds_of(daemon) - before) / m_settings.seconds;
        };
        const double busy = cores_in_run_from(tenants.begin(orders));
        const tally total = total_of(tenants.collect());
        if (is_direct) return values{total.cpu_seconds / total.seconds, std::nullopt, std::nullopt};
        constexpr std::int64_t winding_down_ns = 300'000'000;
        return values{total.cpu_seconds / total.seconds, busy, cores_in_run_from(now_ns() + winding_down_ns)};
      });
}

/// Once, since what the device has given a worker stays in its pool.
std::vector<figure> comparison::published_table() {
  const std::size_t mib = m_settings.small ? 16 : 1024;
  const std::size_t readers = m_settings.small ? 4 : 32;
  const std::string request = fmt::format("share {}", (mib << 20) / sizeof(std::uint32_t));
  team tenants{m_commands.clmux, readers};
  const std::optional<double> before = used_device_mib(m_daemon, m_device_name);
  const std::int64_t start = now_ns();
  tenants.ask(0, request);
  tenants.tell_all(request);
  std::vector<figure> figures{{fmt::format("{} processes read a {} MiB table", readers, mib), "s"}};
  figures[0].samples.clmux = {static_cast<double>(now_ns() - start) / 1e9};
  if (before)
    figures.push_back({"  device memory that it takes",
                       "MiB",
                       sense::none,
                       0,
                       {{}, {used_device_mib(m_daemon, m_device_name).value() - *before}}});
  tenants.dismiss();
  return figures;
}

std::vector<figure> comparison::tracing() {
  const std::vector eight(usual_crowd, launches_of(55));
  const std::vector<order> stream{{.batch = 1000, .until_ns = m_run_ns}};
  return alternate({{"rate while traced: row a", "% of it"}, {"  row h", "% of it"}}, usual_crowd,
                   [&](team& tenants, bool is_direct) {
                     const auto share = [&](const std::vector<order>& orders) {
                       const auto rate = [&] { return total_of(tenants.run(orders)).rate(); };
                       const double untraced = rate();
                       return 100 * while_traced(m_daemon, rate) / untraced;
                     };
                     return is_direct ? values(2) : values{share(eight), share(stream)};
                   });
}

}  // namespace clmux::bench
