#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <boost/algorithm/string/join.hpp>

namespace clmux::common {

/// Splits at blanks outside double quotes. The quotes stay, since what they mean is the compiler's business.
inline std::vector<std::string> split_options(std::string_view options) {
  constexpr std::string_view blanks = " \t\r\n";
  std::vector<std::string> words(1);
  bool quoted = false;
  for (const char letter : options) {
    quoted ^= letter == '"';
    if (quoted || blanks.find(letter) == std::string_view::npos) {
      words.back() += letter;
    } else if (!words.back().empty()) {
      words.emplace_back();
    }
  }
  if (words.back().empty()) words.pop_back();
  return words;
}

/// Once NVIDIA's compiler has seen one of these, it applies that to every later build in its process. No other option
/// lasts like that.
inline bool is_warning_option(const std::string& word) { return word == "-w" || word == "-Werror"; }

using warning_options = std::set<std::string>;

inline warning_options warning_options_in(std::string_view options) {
  warning_options found;
  for (const std::string& word : split_options(options)) {
    if (is_warning_option(word)) found.insert(word);
  }
  return found;
}

/// Options that have none come back unchanged, so that a driver finds them in its cache.
inline std::string without_warning_options(const std::string& options) {
  std::vector<std::string> words = split_options(options);
  return std::erase_if(words, is_warning_option) != 0 ? boost::join(words, " ") : options;
}

}  // namespace clmux::common
