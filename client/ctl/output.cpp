#include "client/ctl/output.hpp"

#include <array>

#include <nlohmann/json.hpp>

#include "common/base/text.hpp"

namespace clmux::ctl {
namespace {

constexpr int schema_version = 1;

/// The columns that the text takes on a terminal, which fmt knows from padding it.
std::size_t width_of(const std::string& text) {
  const std::size_t padding = fmt::formatted_size("{:<{}}", text, text.size()) - text.size();
  return text.size() - padding;
}

/// ASCII alone, so that no name can hold a control character for the terminal.
std::string encode(const json& value, int indent) {
  return value.dump(indent, ' ', true, json::error_handler_t::replace);
}

tl::unexpected<common::error> cannot_write(const std::string& name) {
  const std::string cause = std::generic_category().message(errno);
  return common::fail(common::error_code::runtime, "cannot write {}: {}: choose another place", name, cause);
}

}  // namespace

void table::add(std::vector<std::string> row) {
  for (std::size_t column = 0; column < row.size(); ++column) {
    row[column] = row[column].empty() ? "-" : common::printable(row[column]);
    m_widths.at(column) = std::max(m_widths.at(column), width_of(row[column]));
  }
  m_rows.push_back(std::move(row));
}

std::string table::text() const {
  std::string lines;
  for (const auto& row : m_rows) {
    for (std::size_t column = 0; column + 1 < row.size(); ++column) {
      lines += fmt::format("{:<{}}  ", row[column], m_widths[column]);
    }
    lines += row.back() + '\n';
  }
  return lines;
}

std::string document(const json& contents) {
  json whole{{"schema_version", schema_version}};
  whole.update(contents);
  return encode(whole, 2) + '\n';
}

std::string json_string(std::string_view text) { return encode(json(text), -1); }

json text_or_null(const std::string& text) { return text.empty() ? json(nullptr) : json(text); }

std::string owner_text(std::uint32_t uid, const std::string& grant) {
  return grant.empty() ? common::user_text(uid) : grant;
}

std::string duration_text(double nanoseconds) {
  constexpr std::array units{"ns", "us", "ms", "s"};
  std::size_t unit = 0;
  for (; nanoseconds >= 999.5 && unit + 1 < units.size(); ++unit) nanoseconds /= 1000;
  const int decimals = unit == 0 || nanoseconds >= 99.95 ? 0 : nanoseconds >= 9.995 ? 1 : 2;
  return fmt::format("{:.{}f} {}", nanoseconds, decimals, units.at(unit));
}

common::result<output> output::open(const std::string& path) {
  output made;
  made.m_name = path == "-" ? "the output" : common::printable(path);
  std::FILE* file = path == "-" ? stdout : std::fopen(path.c_str(), "we");
  if (file == nullptr) return cannot_write(made.m_name);
  made.m_file = {file, [](std::FILE* opened) { return opened == stdout || std::fclose(opened) == 0; }};
  return made;
}

common::result<> output::write(std::string_view text) const {
  if (std::fwrite(text.data(), 1, text.size(), m_file.get()) != text.size() || std::fflush(m_file.get()) != 0)
    return cannot_write(m_name);
  return {};
}

common::result<> print(std::string_view text) {
  return output::open("-").and_then([&](const output& standard) { return standard.write(text); });
}

}  // namespace clmux::ctl
