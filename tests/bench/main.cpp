// Compares clmux with the same work done by direct OpenCL calls, on the device that clmux chooses by default.

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <sstream>
#include <thread>

#include <fmt/format.h>
#include <CLI/CLI.hpp>
#include <nlohmann/json.hpp>

#include "tests/bench/rows.hpp"
#include "tests/bench/workload.hpp"

namespace clmux::bench {
namespace {

using json = nlohmann::ordered_json;

struct options {
  std::string rows{all_rows};
  int runs = 5;
  double seconds = 1.4;
  std::string json_path;
  std::string config_path;
};

struct summary {
  double median;
  double least;
  double most;
};

summary summarise(std::vector<double> samples) {
  std::sort(samples.begin(), samples.end());
  return {(samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2, samples.front(), samples.back()};
}

/// Above 1, clmux is the faster.
double speed_up(const figure& line) {
  const double ratio = summarise(line.samples.clmux).median / summarise(line.samples.direct).median;
  return line.is_rate ? ratio : 1 / ratio;
}

std::string number_text(double value) { return fmt::format("{:.{}f}", value, value < 10 ? 2 : value < 100 ? 1 : 0); }

std::string cell(const std::vector<double>& samples) {
  const summary all = summarise(samples);
  return fmt::format("{} ({}-{})", number_text(all.median), number_text(all.least), number_text(all.most));
}

json to_json(const std::vector<double>& samples) {
  const summary all = summarise(samples);
  return {{"median", all.median}, {"min", all.least}, {"max", all.most}, {"samples", samples}};
}

void print_line(std::string_view row, std::string_view title, std::string_view unit, std::string_view direct,
                std::string_view through_clmux, std::string_view ratio) {
  fmt::print("{:1.1}  {:44}  {:10}  {:>22}  {:>22}  {:>8}\n", row, title, unit, direct, through_clmux, ratio);
  std::fflush(stdout);
}

json measure_and_print(comparison& bench, const options& chosen) {
  fmt::print("{}; {} host cores\nMedian (min-max) of {} runs of {} s, direct and clmux in turn\n\n",
             bench.device_name(), std::thread::hardware_concurrency(), chosen.runs, chosen.seconds);
  json results{{"device", bench.device_name()}, {"host_cores", std::thread::hardware_concurrency()},
               {"runs", chosen.runs},           {"seconds", chosen.seconds},
               {"rows", json::array()},         {"kernels", json::array()}};

  print_line("", "", "", "direct", "clmux", "speed-up");
  for (const char row : all_rows) {
    if (chosen.rows.find(row) == std::string::npos) continue;
    for (const figure& line : bench.measure(row)) {
      print_line(line.row, line.title, line.unit, cell(line.samples.direct), cell(line.samples.clmux),
                 number_text(speed_up(line)) + "x");
      results["rows"].push_back({{"row", line.row},
                                 {"title", line.title},
                                 {"unit", line.unit},
                                 {"direct", to_json(line.samples.direct)},
                                 {"clmux", to_json(line.samples.clmux)},
                                 {"speed_up", speed_up(line)}});
    }
  }

  fmt::print("\n");
  for (const calibration& kernel : bench.kernels()) {
    print_line("", fmt::format("length of the {} kernel ({} items)", kernel.name, items), "us",
               number_text(kernel.microseconds.direct), number_text(kernel.microseconds.clmux), "");
    results["kernels"].push_back({{"name", kernel.name},
                                  {"steps", kernel.steps},
                                  {"direct_us", kernel.microseconds.direct},
                                  {"clmux_us", kernel.microseconds.clmux}});
  }
  fmt::print("Every result was checked. A speed-up below 1 means that clmux is slower.\n");
  return results;
}

void run(const options& chosen) {
  const auto check_writable = [&](const std::ostream& file) {
    if (!file) throw std::runtime_error{fmt::format("cannot write {:?}; give --json another path", chosen.json_path)};
  };
  // Found out before the measuring, and without emptying an earlier file.
  if (!chosen.json_path.empty()) check_writable(std::ofstream{chosen.json_path, std::ios::app});

  std::ostringstream config;
  if (!chosen.config_path.empty()) config << std::ifstream{chosen.config_path}.rdbuf();
  comparison bench{chosen.runs, chosen.seconds, config.str()};
  json results;
  try {
    results = measure_and_print(bench, chosen);
  } catch (const std::exception& error) {
    throw std::runtime_error{fmt::format("{}\nthe daemon's log:\n{}", error.what(), bench.daemon_log())};
  }
  if (!chosen.json_path.empty()) check_writable(std::ofstream{chosen.json_path} << results.dump(2) << std::endl);
}

std::string check_rows(const std::string& rows) {
  const bool valid = rows.find_first_of(all_rows) != std::string::npos &&
                     rows.find_first_not_of(std::string{all_rows} + ',') == std::string::npos;
  return valid ? "" : fmt::format("give letters from {}, such as a,c", all_rows);
}

}  // namespace
}  // namespace clmux::bench

int main(int argc, char** argv) try {
  clmux::bench::options chosen;
  CLI::App app{"Compares clmux with direct OpenCL calls. CLMUX_DEVICE chooses the device.", "clmux-bench"};
  app.option_defaults()->always_capture_default();
  app.add_option("--rows", chosen.rows, "Which rows to measure")->check(clmux::bench::check_rows);
  app.add_option("--runs", chosen.runs, "Runs of each row, each way")->check(CLI::Range(1, 1000));
  app.add_option("--seconds", chosen.seconds, "The length of a run")->check(CLI::Range(0.01, 3600.0));
  app.add_option("--json", chosen.json_path, "Also write the results to this file");
  app.add_option("--config", chosen.config_path, "The private daemon's configuration")->check(CLI::ExistingFile);
  CLI11_PARSE(app, argc, argv);
  clmux::bench::run(chosen);
} catch (const std::exception& error) {
  fmt::print(stderr, "clmux-bench: {}\n", error.what());
  return 1;
}
