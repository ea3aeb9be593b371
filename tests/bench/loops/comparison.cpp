#include "tests/bench/loops/comparison.hpp"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <set>
#include <sstream>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "tests/bench/table.hpp"
#include "tests/bench/team.hpp"

namespace clmux::bench {
namespace {

constexpr std::size_t crowd = 8;
constexpr std::string_view image_loop = "image_1MiB";
/// Brief, since the table has hundreds of runs and a round takes far less than this.
constexpr lead_in before_runs{.settling_ns = 20'000'000, .notice_ns = 5'000'000};

/// Some of a team's tenants, all on one loop.
struct entrant {
  team& tenants;
  std::size_t count;
  std::string loop;
};

class loop_comparison {
 public:
  // The tenants last for the whole table. While one kind runs, the other's are blocked reading their input.
  loop_comparison(const loop_settings& chosen, const test::daemon& server)
      : m_settings{chosen},
        m_server{server},
        m_clmux{command("", server.opencl_environment()), 1, before_runs},
        m_backend{m_clmux.backend_in(server)},
        m_is_cpu{m_clmux.greeting().starts_with('1')},
        m_device_name{m_clmux.greeting().substr(2)},
        m_names{chosen_names()},
        m_direct{command(m_device_name, {}), 1, before_runs} {}

  json measure_all() {
    json results = print_heading(m_device_name, m_backend, m_settings.runs, m_settings.seconds);
    print_line(' ', "processes and loop", "", "direct", "clmux", "ratio", "target");
    for (const std::size_t count : std::set(m_settings.processes.begin(), m_settings.processes.end())) {
      for (team* kind : {&m_direct, &m_clmux}) kind->grow(count - kind->size());
      measure_loops(count, results);
      if (count == crowd && std::ranges::count(m_names, "hundred_wide") != 0) results["ceiling"] = measure_ceiling();
      fmt::print("\n");
    }
    m_direct.dismiss();
    m_clmux.dismiss();
    fmt::print("Every result was checked. A ratio is clmux's figure over the other's.\n");
    return results;
  }

 private:
  static char row_of(std::size_t count) { return static_cast<char>('0' + count); }

  [[nodiscard]] tenant_command command(const std::string& device, test::environment changes) const {
    return {{test::test_path("bench-loop-tenant"), m_settings.small ? "16" : "1024", device}, std::move(changes)};
  }

  [[nodiscard]] double target(double gpu, double cpu) const { return m_is_cpu ? cpu : gpu; }

  std::vector<std::string> chosen_names() {
    std::istringstream words{m_clmux.ask(0, "names")};
    const std::vector<std::string> all{std::istream_iterator<std::string>{words}, {}};
    for (const std::string& name : m_settings.names) {
      if (std::ranges::count(all, name) == 0)
        throw std::invalid_argument{fmt::format("there is no loop {:?}: choose from {}", name, fmt::join(all, ", "))};
    }
    return m_settings.names.empty() ? all : m_settings.names;
  }

  [[nodiscard]] double target_of(const std::string& name, std::size_t count) const {
    if (m_backend == "cuda" && name != image_loop) return count == 1 ? 0.9 : 2;
    return count == 1 ? target(0.8, 0.6) : 0;
  }

  both<std::vector<double>> rates_of(const std::string& name, std::size_t count) {
    // Images move a process to the OpenCL back end for good, so that loop has tenants of its own.
    const bool has_images = name == image_loop;
    team image_users{m_clmux.command(), has_images ? count : 0, before_runs};
    team& tenants = has_images ? image_users : m_clmux;
    auto rates = alternate({m_direct, count, name}, {tenants, count, name});
    tenants.check_backend(m_server, has_images ? "opencl" : m_backend);
    image_users.dismiss();
    return rates;
  }

  void measure_loops(std::size_t count, json& results) {
    double logarithms = 0;
    for (const std::string& name : m_names) {
      const bool is_shrunk = m_settings.small && name == "scratch_1GiB";
      const json line = print_figure(row_of(count), {is_shrunk ? name + ", with 16 MiB" : name, "rounds/s",
                                                     sense::higher, target_of(name, count), rates_of(name, count)});
      logarithms += std::log(line.at("ratio").get<double>());
      results["rows"].push_back(line);
    }
    const double mean = std::exp(logarithms / static_cast<double>(m_names.size()));
    // The target is for all the loops together.
    const double aim = m_settings.names.empty() ? target(0, count == 1 ? 0.8 : 0.85) : 0;
    print_line(row_of(count), "geometric mean", "", "", "", ratio_text(mean), verdict_on(mean, sense::higher, aim));
    results["geometric_means"][std::to_string(count)] = mean;
  }

  /// Eight direct processes have eight contexts, and so can stream more than the daemon's one.
  json measure_ceiling() {
    return print_figure(row_of(crowd),
                        {"hundred_wide over one context's ceiling", "rounds/s", sense::higher, target(0.9, 0),
                         alternate({m_direct, 1, "ceiling"}, {m_clmux, crowd, "hundred_wide"})});
  }

  [[nodiscard]] both<std::vector<double>> alternate(const entrant& direct, const entrant& through_clmux) const {
    both<std::vector<double>> rates;
    for (int run = 0; run < m_settings.runs; ++run) {
      rates.direct.push_back(rate_of(direct));
      rates.clmux.push_back(rate_of(through_clmux));
    }
    check(direct);
    check(through_clmux);
    return rates;
  }

  [[nodiscard]] double rate_of(const entrant& own) const {
    const order each{.work = own.loop.c_str(), .until_ns = std::llround(m_settings.seconds * 1e9)};
    return total_of(own.tenants.run(std::vector(own.count, each))).rate();
  }

  static void check(const entrant& own) {
    for (std::size_t at = 0; at < own.count; ++at) own.tenants.ask(at, "check " + own.loop);
  }

  loop_settings m_settings;
  const test::daemon& m_server;
  team m_clmux;
  std::string m_backend;
  bool m_is_cpu;
  std::string m_device_name;
  std::vector<std::string> m_names;
  team m_direct;
};

}  // namespace

std::string compare_loops(const loop_settings& chosen, const test::daemon& server) {
  return loop_comparison{chosen, server}.measure_all().dump(1);
}

}  // namespace clmux::bench
