#include "tests/bench/rows.hpp"

#include <algorithm>
#include <cmath>
#include <sstream>
#include <stdexcept>

#include <fmt/format.h>

#include "tests/bench/workload.hpp"

namespace clmux::bench {
namespace {

/// Time enough for every tenant to have read its order before the common start.
constexpr std::int64_t notice_ns = 20'000'000;

std::vector<test::process> start_team(const tenant_command& command, std::size_t size) {
  std::vector<test::process> team;
  team.reserve(size);
  while (team.size() < size) team.emplace_back(command.arguments, command.changes);
  for (test::process& tenant : team) tenant.read_line();
  return team;
}

void dismiss(std::vector<test::process>& team) {
  for (test::process& tenant : team) tenant.close_input();
  for (test::process& tenant : team) {
    if (tenant.wait() != 0) throw std::runtime_error{"a tenant failed at its exit: " + tenant.errors()};
  }
}

double kernel_microseconds(test::process& tenant, std::uint32_t steps) {
  tenant.write(fmt::format("length {}\n", steps));
  return std::stod(tenant.read_line()) / 1e3;
}

/// What one tenant does in a run. Its times count from the common start.
struct order {
  std::uint32_t steps;
  std::uint64_t batch;
  std::int64_t from_ns;
  std::int64_t until_ns;
};

/// Launches, and the time until the last had ended.
struct tally {
  double launches = 0;
  double seconds = 0;

  [[nodiscard]] double rate() const { return launches / seconds; }
};

std::vector<tally> run_together(std::vector<test::process>& team, const std::vector<order>& orders) {
  for (std::size_t at = 0; at < team.size(); ++at) {
    team[at].write(fmt::format("warm {} {}\n", orders[at].steps, orders[at].batch));
  }
  for (test::process& tenant : team) tenant.read_line();

  const std::int64_t start = now_ns() + notice_ns;
  for (std::size_t at = 0; at < team.size(); ++at) {
    const order& own = orders[at];
    team[at].write(fmt::format("run {} {} {} {}\n", own.steps, own.batch, start + own.from_ns, start + own.until_ns));
  }
  std::vector<tally> tallies(team.size());
  for (std::size_t at = 0; at < team.size(); ++at) {
    const auto length = std::chrono::ceil<test::duration>(std::chrono::nanoseconds{orders[at].until_ns});
    const std::string line = team[at].read_line(length + test::patience);
    std::int64_t ended = 0;
    if (!(std::istringstream{line} >> tallies[at].launches >> ended)) throw std::runtime_error{"a tenant said " + line};
    tallies[at].seconds = static_cast<double>(ended - start - orders[at].from_ns) / 1e9;
  }
  return tallies;
}

}  // namespace

comparison::comparison(int runs, double seconds, const std::string& config)
    : m_runs{runs}, m_run_ns{std::llround(seconds * 1e9)}, m_daemon{config} {
  m_commands.clmux = {{test::test_path("bench-clmux-tenant")}, m_daemon.client_environment()};
  test::process first{m_commands.clmux.arguments, m_commands.clmux.changes};
  m_device_name = first.read_line();
  m_commands.direct = {{test::test_path("bench-direct-tenant"), m_device_name}};
}

std::vector<figure> comparison::measure(char row) {
  switch (row) {
    case 'a': return crowd("a", "55 us", 55);
    case 'b': return crowd("b", "0.5 ms", 500);
    case 'c': return beside_long_kernels();
    case 'd': return alone("d", "1 process, tiny kernel, launch and wait", 1);
    case 'e': return alone("e", "1 process, tiny kernels, 1,000 to a wait", 1000);
    case 'f': return start_up();
    default: throw std::invalid_argument{"there is no such row"};
  }
}

std::uint32_t comparison::steps_for(const std::string& name, double microseconds) {
  for (const calibration& known : m_kernels) {
    if (known.name == name) return known.steps;
  }
  // These tenants have gone before anything is timed, and their profiling queues with them.
  both<team> teams{start_team(m_commands.direct, 1), start_team(m_commands.clmux, 1)};
  calibration kernel{name};
  double length = kernel_microseconds(teams.direct[0], kernel.steps);
  for (int attempt = 0; attempt < 12 && microseconds > 0 && std::abs(length / microseconds - 1) > 0.02; ++attempt) {
    // Growth is bounded, since a timer can give a very short kernel no length at all.
    const double factor = std::min(microseconds / length, 1000.0);
    kernel.steps = static_cast<std::uint32_t>(std::clamp(std::round(kernel.steps * factor), 1.0, 4e9));
    length = kernel_microseconds(teams.direct[0], kernel.steps);
  }
  kernel.microseconds = {length, kernel_microseconds(teams.clmux[0], kernel.steps)};
  dismiss(teams.direct);
  dismiss(teams.clmux);
  m_kernels.push_back(kernel);
  return kernel.steps;
}

template <typename Sample>
std::vector<figure> comparison::alternate(std::vector<figure> figures, std::size_t size, Sample sample) {
  // While one kind runs, the other's tenants are blocked reading their input.
  both<team> teams{start_team(m_commands.direct, size), start_team(m_commands.clmux, size)};
  for (int run = 0; run < m_runs; ++run) {
    const both<std::vector<double>> values{sample(teams.direct, m_commands.direct),
                                           sample(teams.clmux, m_commands.clmux)};
    for (std::size_t at = 0; at < figures.size(); ++at) {
      figures[at].samples.direct.push_back(values.direct[at]);
      figures[at].samples.clmux.push_back(values.clmux[at]);
    }
  }
  dismiss(teams.direct);
  dismiss(teams.clmux);
  return figures;
}

std::vector<figure> comparison::crowd(const std::string& row, const std::string& kernel, double microseconds) {
  const std::vector orders(8, order{steps_for(kernel, microseconds), 1, 0, m_run_ns});
  const figure total_rate{row, fmt::format("8 processes, {} kernels, launch and wait", kernel), "launches/s", true};
  return alternate({total_rate}, orders.size(), [&](team& tenants, const tenant_command&) {
    tally total;
    for (const tally& own : run_together(tenants, orders)) {
      total.launches += own.launches;
      total.seconds = std::max(total.seconds, own.seconds);
    }
    return std::vector{total.rate()};
  });
}

std::vector<figure> comparison::beside_long_kernels() {
  // The long kernels start first and stop last, so that the tiny ones never have the device to themselves.
  constexpr std::int64_t margin_ns = 60'000'000;
  const std::vector<order> orders{{steps_for("tiny", 0), 1, margin_ns, margin_ns + m_run_ns},
                                  {steps_for("50 ms", 50'000), 1, 0, 2 * margin_ns + m_run_ns}};
  return alternate({{"c", "tiny kernels beside another's 50 ms kernels", "launches/s", true},
                    {"c-long", "the 50 ms kernels meanwhile", "launches/s", true}},
                   orders.size(), [&](team& tenants, const tenant_command&) {
                     const std::vector<tally> tallies = run_together(tenants, orders);
                     return std::vector{tallies[0].rate(), tallies[1].rate()};
                   });
}

std::vector<figure> comparison::alone(const std::string& row, const std::string& title, std::uint64_t batch) {
  const std::vector<order> orders{{steps_for("tiny", 0), batch, 0, m_run_ns}};
  return alternate({{row, title, "us each"}}, 1, [&](team& tenants, const tenant_command&) {
    return std::vector{1e6 / run_together(tenants, orders)[0].rate()};
  });
}

std::vector<figure> comparison::start_up() {
  // The idle tenants give both kinds their best case: the device is open and the program has been built before.
  return alternate({{"f", "process start to first result, warm", "ms"}}, 1, [](team&, const tenant_command& command) {
    const std::int64_t start = now_ns();
    team newcomer = start_team(command, 1);
    const double milliseconds = static_cast<double>(now_ns() - start) / 1e6;
    dismiss(newcomer);
    return std::vector{milliseconds};
  });
}

}  // namespace clmux::bench
