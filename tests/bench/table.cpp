#include "tests/bench/table.hpp"

#include <algorithm>
#include <fstream>
#include <thread>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

namespace clmux::bench {
namespace {

double median_of(std::vector<double> samples) {
  std::ranges::sort(samples);
  return (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2;
}

std::string cell(const std::vector<double>& samples) {
  if (samples.empty()) return "-";
  const auto [least, most] = std::ranges::minmax(samples);
  return fmt::format("{} ({}-{})", number_text(median_of(samples)), number_text(least), number_text(most));
}

json to_json(const std::vector<double>& samples) {
  if (samples.empty()) return nullptr;
  const auto [least, most] = std::ranges::minmax(samples);
  return {{"median", median_of(samples)}, {"min", least}, {"max", most}, {"samples", samples}};
}

void check_written(const std::ostream& file, const std::string& path) {
  if (!file) throw std::runtime_error{fmt::format("cannot write {:?}; give --json another path", path)};
}

}  // namespace

std::string number_text(double value) { return fmt::format("{:.{}f}", value, value < 10 ? 2 : value < 100 ? 1 : 0); }

std::string ratio_text(double ratio) { return ratio < 0.01 ? fmt::format("{:.1g}x", ratio) : number_text(ratio) + "x"; }

std::string verdict_on(double ratio, sense better, double target) {
  if (target == 0) return {};
  const bool higher = better == sense::higher;
  const bool met = higher ? ratio >= target : ratio <= target;
  return fmt::format("{} {}x{}", higher ? ">=" : "<=", target, met ? "" : " missed");
}

json print_heading(const std::string& device, const std::string& backend, int runs, double seconds) {
  const unsigned cores = std::thread::hardware_concurrency();
  fmt::print("{}; the {} back end; {} host cores\nMedian (min-max) of {} runs of {} s, direct and clmux in turn\n\n",
             device, backend, cores, runs, seconds);
  return {{"device", device}, {"backend", backend}, {"host_cores", cores},
          {"runs", runs},     {"seconds", seconds}, {"rows", json::array()}};
}

void print_line(char row, std::string_view title, std::string_view unit, std::string_view direct,
                std::string_view through_clmux, std::string_view ratio, std::string_view target) {
  fmt::print("{}  {:39} {:10} {:>24} {:>24} {:>7}  {}\n", row, title, unit, direct, through_clmux, ratio, target);
  std::fflush(stdout);
}

json print_figure(char row, const figure& line) {
  json entry{{"row", std::string{row}},
             {"title", line.title},
             {"unit", line.unit},
             {"direct", to_json(line.samples.direct)},
             {"clmux", to_json(line.samples.clmux)}};
  std::string times;
  std::string verdict;
  if (line.better != sense::none) {
    const double ratio = median_of(line.samples.clmux) / median_of(line.samples.direct);
    entry["ratio"] = ratio;
    entry["speed_up"] = line.better == sense::higher ? ratio : 1 / ratio;
    times = ratio_text(ratio);
    if (line.target != 0) entry["target"] = line.target;
    verdict = verdict_on(ratio, line.better, line.target);
  }
  print_line(row, line.title, line.unit, cell(line.samples.direct), cell(line.samples.clmux), times, verdict);
  return entry;
}

void check_writable(const std::string& path) {
  if (!path.empty()) check_written(std::ofstream{path, std::ios::app}, path);
}

void save(const std::string& path, const std::string& results) {
  if (!path.empty()) check_written(std::ofstream{path} << results << std::endl, path);
}

}  // namespace clmux::bench
