// Times the loops that OpenCL programs are made of, with one program run directly and through a private daemon.

#include <fstream>
#include <sstream>

#include <fmt/format.h>
#include <CLI/CLI.hpp>

#include "tests/bench/loops/comparison.hpp"
#include "tests/bench/table.hpp"

namespace clmux::bench {
namespace {

struct options {
  loop_settings measuring;
  std::string json_path;
  std::string config_path;
};

void run(const options& chosen) {
  check_writable(chosen.json_path);
  std::ostringstream config;
  if (!chosen.config_path.empty()) config << std::ifstream{chosen.config_path}.rdbuf();

  const test::daemon server{config.str()};
  std::string results;
  try {
    results = compare_loops(chosen.measuring, server);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error{fmt::format("{}\nthe daemon's log:\n{}", error.what(), server.log())};
  }
  save(chosen.json_path, results);
}

}  // namespace
}  // namespace clmux::bench

int main(int argc, char** argv) try {
  clmux::bench::options chosen;
  CLI::App app{"Times common OpenCL loops directly and through clmux. CLMUX_DEVICE chooses the device.", "clmux-loops"};
  app.add_option("loops", chosen.measuring.names, "Which loops to measure, if not all")->delimiter(',');
  app.option_defaults()->always_capture_default();
  app.add_option("--processes", chosen.measuring.processes, "How many run at once")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::IsMember({"1", "8"}));
  app.add_option("--runs", chosen.measuring.runs, "Runs of each loop, each way")->check(CLI::Range(1, 1000));
  app.add_option("--seconds", chosen.measuring.seconds, "The length of a run")->check(CLI::Range(0.01, 3600.0));
  app.add_flag("--small", chosen.measuring.small, "Give scratch_1GiB only 16 MiB");
  app.add_option("--json", chosen.json_path, "Also write the results to this file");
  app.add_option("--config", chosen.config_path, "The private daemon's configuration")->check(CLI::ExistingFile);
  CLI11_PARSE(app, argc, argv);
  clmux::bench::run(chosen);
} catch (const std::exception& error) {
  fmt::print(stderr, "clmux-loops: {}\n", error.what());
  return 1;
}
