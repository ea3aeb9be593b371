#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace clmux::detail {

/// A preprocessing token, without the backslashes that continue lines.
struct source_token {
  std::string text;
  /// A blank or a comment comes before it.
  bool is_spaced = false;
  /// Where it lies in the source.
  std::size_t begin = 0;
  std::size_t end = 0;

  [[nodiscard]] bool is_word() const;
  /// Whether it is a whole "name" or <name>.
  [[nodiscard]] bool is_file_name() const;
};

using token_list = std::vector<source_token>;

/// The tokens after the `#` of each of a source's directives. What is in a comment or a literal is none.
std::vector<token_list> find_directives(std::string_view source);

/// Whether a directive or an operator of this name takes a file's name.
bool is_include_directive(std::string_view word);
bool is_include_test(std::string_view word);

}  // namespace clmux::detail
