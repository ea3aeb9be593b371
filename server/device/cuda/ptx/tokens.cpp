#include "server/device/cuda/ptx/tokens.hpp"

namespace clmux::server::ptx {
namespace {

constexpr std::string_view word_characters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_$%.";
constexpr std::string_view marks = "{}()[]<>,;:=+-*/!@|&^~?";
constexpr std::string_view spaces{" \t\r\n\0", 5};

/// One colon ends a label, and two join the parts of an instruction.
std::size_t word_size(std::string_view text) {
  std::size_t size = 0;
  while ((size = text.find_first_not_of(word_characters, size)) != std::string_view::npos &&
         text.substr(size, 2) == "::")
    size += 2;
  return std::min(size, text.size());
}

}  // namespace

common::result<std::vector<token>> tokenize(std::string_view text) {
  std::vector<token> found;
  while (!text.empty()) {
    const auto size_through = [&](std::string_view end, std::size_t from) {
      const std::size_t at = text.find(end, from);
      return at != std::string_view::npos ? at + end.size() : 0;
    };
    std::size_t size = 1;
    bool counts = true;
    if (spaces.find(text[0]) != std::string_view::npos) {
      counts = false;
    } else if (text.starts_with("//")) {
      size = std::min(text.find('\n'), text.size());
      counts = false;
    } else if (text.starts_with("/*")) {
      size = size_through("*/", 2);
      counts = false;
    } else if (text[0] == '"') {
      size = size_through("\"", 1);
    } else if (marks.find(text[0]) == std::string_view::npos) {
      size = word_size(text);
    }
    if (size == 0) return refuse("its PTX has an open comment, an open string or a stray character");
    if (counts) found.push_back(text.substr(0, size));
    text.remove_prefix(size);
  }
  return found;
}

}  // namespace clmux::server::ptx
