#pragma once

#include <string_view>

#include <nlohmann/json_fwd.hpp>

#include "tests/bench/figure.hpp"

// The lines of a table of results, on the standard output and as JSON.
namespace clmux::bench {

using json = nlohmann::ordered_json;

std::string number_text(double value);
std::string ratio_text(double ratio);
/// The target, and whether it was missed. Empty for a target of 0.
std::string verdict_on(double ratio, sense better, double target);

/// Returns the same facts, with an empty list of `rows`.
json print_heading(const std::string& device, const std::string& backend, int runs, double seconds);
void print_line(char row, std::string_view title, std::string_view unit, std::string_view direct,
                std::string_view through_clmux, std::string_view ratio = {}, std::string_view target = {});
json print_figure(char row, const figure& line);

/// Throws now if `save` would later, and leaves an earlier file as it is. Both do nothing with an empty path.
void check_writable(const std::string& path);
void save(const std::string& path, const std::string& results);

}  // namespace clmux::bench
