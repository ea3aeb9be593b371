#include "server/supervisor/config/quantity.hpp"

#include <array>
#include <charconv>
#include <cmath>
#include <span>

#include <boost/algorithm/string/predicate.hpp>
#include <boost/algorithm/string/trim.hpp>

namespace clmux::supervisor {
namespace {

using common::error_code;
using common::fail;

struct unit {
  std::string_view name;
  double worth;
};

constexpr std::array<unit, 9> size_units{{{"B", 1},
                                          {"kB", 1e3},
                                          {"MB", 1e6},
                                          {"GB", 1e9},
                                          {"TB", 1e12},
                                          {"KiB", 0x1p10},
                                          {"MiB", 0x1p20},
                                          {"GiB", 0x1p30},
                                          {"TiB", 0x1p40}}};
constexpr std::array<unit, 4> time_units{{{"ms", 1}, {"s", 1e3}, {"min", 60e3}, {"h", 3600e3}}};
constexpr std::array<std::string_view, 3> levels{"low", "normal", "high"};

std::span<const unit> units_of(measure kind) {
  if (kind == measure::size) return size_units;
  return time_units;
}

common::result<std::uint64_t> parse_count(const std::string& text, const quantity& allowed) {
  std::uint64_t number = 0;
  const char* end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data(), end, number);
  if (parsed.ec == std::errc{} && parsed.ptr == end && number >= allowed.least && number <= allowed.most) return number;
  return fail(error_code::invalid, "a whole number from {} to {}", allowed.least, allowed.most);
}

common::result<std::uint64_t> parse_level(const std::string& text) {
  for (std::size_t index = 0; index < levels.size(); ++index) {
    if (boost::iequals(levels[index], text)) return index + 1;
  }
  return fail(error_code::invalid, "low, normal or high");
}

}  // namespace

common::result<std::uint64_t> parse_quantity(std::string_view text, const quantity& allowed) {
  const std::string trimmed = boost::trim_copy(std::string{text});
  if (allowed.optional && boost::iequals(trimmed, "off")) return 0;
  if (allowed.kind == measure::count) return parse_count(trimmed, allowed);
  if (allowed.kind == measure::level) return parse_level(trimmed);

  double number = 0;
  const char* end = trimmed.data() + trimmed.size();
  const auto parsed = std::from_chars(trimmed.data(), end, number, std::chars_format::fixed);
  const std::string suffix = boost::trim_copy(std::string{parsed.ptr, end});
  const char* or_off = allowed.optional ? "off or " : "";
  std::string names;
  for (const unit& each : units_of(allowed.kind)) {
    names += fmt::format("{}{}", names.empty() ? "" : ", ", each.name);
    if (parsed.ec != std::errc{} || !boost::iequals(each.name, suffix)) continue;
    const double amount = std::round(number * each.worth);
    if (!(amount >= static_cast<double>(allowed.least))) {
      return fail(error_code::invalid, "{}at least {}", or_off, quantity_text(allowed.least, allowed));
    }
    if (amount > static_cast<double>(allowed.most)) {
      return fail(error_code::invalid, "{}at most {}", or_off, quantity_text(allowed.most, allowed));
    }
    return static_cast<std::uint64_t>(amount);
  }
  return fail(error_code::invalid, "{}a number and a unit ({})", or_off, names);
}

std::string quantity_text(std::uint64_t amount, const quantity& allowed) {
  if (allowed.optional && amount == 0) return "off";
  if (allowed.kind == measure::count) return std::to_string(amount);
  if (allowed.kind == measure::level) return std::string{levels.at(amount - 1)};
  unit best = units_of(allowed.kind).front();
  for (const unit& each : units_of(allowed.kind)) {
    if (amount != 0 && each.worth > best.worth && amount % static_cast<std::uint64_t>(each.worth) == 0) best = each;
  }
  return fmt::format("{} {}", amount / static_cast<std::uint64_t>(best.worth), best.name);
}

}  // namespace clmux::supervisor
