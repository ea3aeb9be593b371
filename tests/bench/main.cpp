// Compares clmux with the same work done by direct OpenCL calls, on the device that clmux chooses by default.

#include <fstream>
#include <sstream>

#include <fmt/format.h>
#include <CLI/CLI.hpp>

#include "tests/bench/report.hpp"
#include "tests/bench/table.hpp"

namespace clmux::bench {
namespace {

struct options {
  settings measuring;
  std::string rows{all_rows};
  std::string json_path;
  std::string config_path;
  std::vector<std::string> chart_paths;
};

void run(options chosen) {
  if (!chosen.chart_paths.empty()) return fmt::print("{}", chart_of(chosen.chart_paths));

  check_writable(chosen.json_path);
  std::ostringstream config;
  if (!chosen.config_path.empty()) config << std::ifstream{chosen.config_path}.rdbuf();
  chosen.measuring.config = config.str();

  comparison bench{chosen.measuring};
  std::string results;
  try {
    results = measure_and_print(bench, chosen.measuring, chosen.rows);
  } catch (const std::exception& error) {
    throw std::runtime_error{fmt::format("{}\nthe daemon's log:\n{}", error.what(), bench.daemon_log())};
  }
  save(chosen.json_path, results);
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
  app.add_option("--rows", chosen.rows, "Which rows to measure")->check(clmux::bench::check_rows)->take_last();
  app.add_option("--runs", chosen.measuring.runs, "Runs of each row, each way")->check(CLI::Range(1, 1000));
  app.add_option("--seconds", chosen.measuring.seconds, "The length of a run")->check(CLI::Range(0.01, 3600.0));
  app.add_flag("--small", chosen.measuring.small, "Use fewer processes and less memory");
  app.add_flag("--opencl", chosen.measuring.opencl, "Run the direct program itself through clmux");
  app.add_option("--json", chosen.json_path, "Also write the results to this file");
  app.add_option("--config", chosen.config_path, "The private daemon's configuration")->check(CLI::ExistingFile);
  app.add_option("--baseline", chosen.measuring.baseline, "Compare with this tenant program instead")
      ->check(CLI::ExistingFile);
  app.add_option("--chart", chosen.chart_paths, "Only print an SVG chart of these JSON files")
      ->check(CLI::ExistingFile);
  CLI11_PARSE(app, argc, argv);
  clmux::bench::run(chosen);
} catch (const std::exception& error) {
  fmt::print(stderr, "clmux-bench: {}\n", error.what());
  return 1;
}
