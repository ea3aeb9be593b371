#pragma once

#include <cstdio>
#include <memory>
#include <string>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include "common/base/result.hpp"

// What all of clmuxctl's output is made of. Tables are for people and may change; the names in the JSON are permanent.
namespace clmux::ctl {

using json = nlohmann::ordered_json;

enum class style : bool { tables, json };

class table {
 public:
  explicit table(std::vector<std::string> headings) : m_widths(headings.size()) { add(std::move(headings)); }

  /// Cells may be users' text.
  void add(std::vector<std::string> row);
  [[nodiscard]] bool has_rows() const { return m_rows.size() > 1; }
  [[nodiscard]] std::string text() const;

 private:
  std::vector<std::size_t> m_widths;
  std::vector<std::vector<std::string>> m_rows;
};

/// With its `schema_version`.
std::string document(const json& contents);
/// Users' text as a JSON string.
std::string json_string(std::string_view text);
/// Null for an empty one.
json text_or_null(const std::string& text);
/// The grant's name, if there is one, and otherwise the user's.
std::string owner_text(std::uint32_t uid, const std::string& grant);
/// Three figures and a unit, such as "55.2 us".
std::string duration_text(double nanoseconds);

/// A file that is being written, or the standard output.
class output {
 public:
  /// "-" is the standard output.
  static common::result<output> open(const std::string& path);
  /// Flushes too.
  common::result<> write(std::string_view text) const;

 private:
  std::string m_name;
  std::shared_ptr<std::FILE> m_file;
};

common::result<> print(std::string_view text);

}  // namespace clmux::ctl
