#include "server/supervisor/config/toml_bounds.hpp"

#include <algorithm>

namespace clmux::supervisor {
namespace {

constexpr std::size_t max_keys = 65536;
constexpr std::size_t max_dots = 1024;
constexpr std::size_t max_nesting = 16;

/// Of the string that `rest` starts with, quotes included.
std::size_t string_length(std::string_view rest) {
  const char quote = rest.front();
  const bool is_long = rest.starts_with(std::string(3, quote));
  const std::string_view fence = rest.substr(0, is_long ? 3 : 1);
  for (std::size_t at = fence.size(); at < rest.size(); ++at) {
    if (rest[at] == '\\' && quote == '"') {
      ++at;
    } else if (rest.substr(at).starts_with(fence)) {
      // A long string may end in quotes of its own.
      return is_long ? std::min(rest.find_first_not_of(quote, at), rest.size()) : at + 1;
    }
  }
  return rest.size();
}

}  // namespace

common::result<> check_toml_bounds(std::string_view text) {
  std::size_t keys = 0;
  std::size_t dots = 0;
  std::size_t nesting = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    switch (text[at]) {
      case '#': at = std::min(text.find('\n', at), text.size()); break;
      case '"':
      case '\'': at += string_length(text.substr(at)) - 1; break;
      case '.': ++dots; break;
      case '=': ++keys; break;
      case '[':
      case '{':
        if (nesting++ == 0) ++keys;
        break;
      case ']':
      case '}':
        if (nesting != 0) --nesting;
        break;
      default: break;
    }
    const auto beyond = [&](std::size_t most, const char* what, const char* cure) {
      return common::fail(common::error_code::invalid, "{}: more than the limit of {} {}: {}",
                          std::ranges::count(text.substr(0, at), '\n') + 1, most, what, cure);
    };
    if (keys > max_keys)
      return beyond(max_keys, "keys, tables and lists", "keep only those that differ from the defaults");
    if (dots > max_dots) return beyond(max_dots, "dots in keys", "put plain keys under a heading, such as `[limits]`");
    if (nesting > max_nesting) return beyond(max_nesting, "nested brackets", "close each list and table");
  }
  return {};
}

}  // namespace clmux::supervisor
