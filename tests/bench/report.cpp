#include "tests/bench/report.hpp"

#include <algorithm>
#include <cmath>
#include <fstream>

#include <fmt/format.h>
#include <boost/property_tree/detail/xml_parser_utils.hpp>
#include <nlohmann/json.hpp>

#include "tests/bench/table.hpp"

namespace clmux::bench {
std::string measure_and_print(comparison& bench, const settings& chosen, const std::string& rows) {
  json results = print_heading(bench.device_name(), bench.backend(), chosen.runs, chosen.seconds);
  results["kernels"] = json::array();
  print_line(' ', "", "", chosen.baseline.empty() ? "direct" : "baseline", "clmux", "ratio", "target");
  for (const char row : all_rows) {
    if (rows.find(row) == std::string::npos) continue;
    for (figure& line : bench.measure(row)) {
      // The targets are ratios to direct OpenCL.
      if (!chosen.baseline.empty()) line.target = 0;
      results["rows"].push_back(print_figure(row, line));
    }
  }

  fmt::print("\n");
  for (const calibration& kernel : bench.kernels()) {
    print_line(' ', fmt::format("the {} kernel of {} items", kernel.name, kernel.items), "us",
               number_text(kernel.microseconds.direct), number_text(kernel.microseconds.clmux));
    results["kernels"].push_back({{"name", kernel.name},
                                  {"items", kernel.items},
                                  {"steps", kernel.steps},
                                  {"direct_us", kernel.microseconds.direct},
                                  {"clmux_us", kernel.microseconds.clmux}});
  }
  fmt::print("Every result was checked. A ratio is clmux's figure over the other's.\n");
  return results.dump(1);
}

std::string chart_of(const std::vector<std::string>& paths) {
  using boost::property_tree::xml_parser::encode_char_entities;
  constexpr int line_height = 20;
  const auto x_of = [](double speed_up) { return 430 + 120 * std::log10(std::clamp(speed_up, 0.1, 400.0)); };
  const auto text = [](double x, int y, const std::string& words, const char* attributes) {
    return fmt::format(R"(<text x="{:.0f}" y="{}" {}>{}</text>)"
                       "\n",
                       x, y, attributes, encode_char_entities(words));
  };

  std::string marks;
  int y = 10;
  for (const std::string& path : paths) {
    const json results = json::parse(std::ifstream{path});
    marks += text(10, y += 3 * line_height / 2, results.at("device"), R"(font-weight="bold")");
    for (const json& row : results.at("rows")) {
      const std::string title = row.at("title");
      // A line that starts with a space only adds to the one before it.
      if (!row.contains("speed_up") || title.starts_with(' ')) continue;
      // A CPU's transfers have no target, since nothing is copied and their rate means nothing.
      if (row.at("row") == "j" && !row.contains("target")) continue;
      const double speed_up = row.at("speed_up");
      const auto [left, right] = std::minmax({x_of(1), x_of(speed_up)});
      marks += text(300, y += line_height, title, R"(text-anchor="end")");
      marks += fmt::format(R"(<rect x="{:.0f}" y="{}" width="{:.0f}" height="14" fill="{}"/>)", left, y - 11,
                           std::max(right - left, 1.0), speed_up < 1 ? "#d55e00" : "#0072b2");
      marks += text(right + 6, y, number_text(speed_up) + "x", "");
    }
  }
  std::string grid;
  for (const double speed_up : {0.1, 1.0, 10.0, 100.0}) {
    grid += fmt::format(R"(<path d="M{:.0f} 28V{}" stroke="#ccc"/>)", x_of(speed_up), y + 10);
    grid += text(x_of(speed_up), y + 26, fmt::format("{}x", speed_up), R"(text-anchor="middle")");
  }
  grid += text(x_of(5), 18, "How many times faster than direct OpenCL", R"(text-anchor="middle")");
  return fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="800" height="{}" font-family="sans-serif" font-size="13">)"
      R"(<rect width="100%" height="100%" fill="white"/>)"
      "\n{}{}</svg>\n",
      y + 40, grid, marks);
}

}  // namespace clmux::bench
