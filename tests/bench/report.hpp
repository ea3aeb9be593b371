#pragma once

#include <string>
#include <vector>

#include "tests/bench/rows.hpp"

namespace clmux::bench {

/// Measures the rows, prints the table as it grows, and returns the same as JSON.
std::string measure_and_print(comparison& bench, const settings& chosen, const std::string& rows);

/// An SVG picture of the speed-ups in files of that JSON.
std::string chart_of(const std::vector<std::string>& paths);

}  // namespace clmux::bench
