#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>

#include "client/core/commands/directives.hpp"

namespace clmux::detail {

/// Every definition that a program has for each macro. Only the driver's compiler knows which `#if` holds, so a macro
/// may have any of its definitions, or none.
class macro_table {
 public:
  /// The tokens after `#define`.
  void define(std::span<const source_token> tokens);

  /// Each "name" and <name> that the tokens may expand to. The search is bounded, and tries definitions in their order.
  [[nodiscard]] std::set<std::string> file_names(const token_list& tokens) const;
  /// The same for the names that a condition may give to `__has_include`.
  [[nodiscard]] std::set<std::string> tested_names(const token_list& condition) const;

 private:
  struct definition {
    /// Empty unless it is called like a function. `...` is `__VA_ARGS__`.
    std::optional<std::vector<std::string>> parameters;
    bool is_variadic = false;
    token_list body;
  };
  class expansion;

  [[nodiscard]] bool leads_to_test(const token_list& tokens) const;

  std::map<std::string, std::vector<definition>> m_definitions;
  std::set<std::string> m_spellings;
};

/// The tokens on one line.
std::string spelling_of(std::span<const source_token> tokens);
/// What the operator `#` puts between the quotes for that text.
std::string with_escapes(std::string_view text);

}  // namespace clmux::detail
