#include "client/core/commands/directives.hpp"

#include <algorithm>

namespace clmux::detail {
namespace {

bool is_word_letter(char letter) {
  return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') || (letter >= '0' && letter <= '9') ||
         letter == '_' || letter == '$' || static_cast<unsigned char>(letter) >= 0x80;
}

bool is_line_end(char letter) { return letter == '\n' || letter == '\r'; }

bool awaits_file_name(const token_list& before) {
  if (before.size() == 1) return is_include_directive(before[0].text);
  return before.size() > 2 && before.back().text == "(" && is_include_test(before[before.size() - 2].text);
}

class directive_reader {
 public:
  explicit directive_reader(std::string_view source) : m_source{source}, m_at{past_continuations(0)} {}

  std::vector<token_list> read_all() {
    std::vector<token_list> found;
    for (; m_at < m_source.size(); advance()) {
      skip_blanks();
      const bool is_directive = take("#") || take("%:") || take("?\?=");
      token_list tokens;
      for (bool is_spaced = skip_blanks(); !is_line_end(letter()); is_spaced = skip_blanks()) {
        source_token next = read_token(awaits_file_name(tokens));
        next.is_spaced = is_spaced;
        if (is_directive) tokens.push_back(std::move(next));
      }
      if (!tokens.empty()) found.push_back(std::move(tokens));
    }
    return found;
  }

 private:
  [[nodiscard]] std::size_t past_continuations(std::size_t at) const {
    while (at < m_source.size() && m_source[at] == '\\') {
      // Compilers forgive blanks after the backslash.
      const std::size_t end = m_source.find_first_not_of(" \t", at + 1);
      if (end == std::string_view::npos || !is_line_end(m_source[end])) break;
      at = end + (m_source.substr(end).starts_with("\r\n") ? 2 : 1);
    }
    return at;
  }

  [[nodiscard]] char letter() const { return m_at < m_source.size() ? m_source[m_at] : '\n'; }
  void advance() { m_at = past_continuations(std::min(m_at + 1, m_source.size())); }

  /// Moves past the text, if that comes next.
  bool take(std::string_view text) {
    const std::size_t start = m_at;
    for (const char wanted : text) {
      if (letter() != wanted) {
        m_at = start;
        return false;
      }
      advance();
    }
    return true;
  }

  /// Comments count. Returns whether there were any.
  bool skip_blanks() {
    for (const std::size_t start = m_at;;) {
      if (take("/*")) {
        while (m_at < m_source.size() && !take("*/")) advance();
      } else if (take("//")) {
        while (!is_line_end(letter())) advance();
      } else if (!take(" ") && !take("\t") && !take("\f") && !take("\v")) {
        return m_at != start;
      }
    }
  }

  /// A literal that is not closed ends with its line.
  source_token read_token(bool is_file_name) {
    source_token token{.begin = m_at};
    const auto keep = [&] {
      token.text += letter();
      token.end = m_at + 1;
      advance();
    };
    const char first = letter();
    keep();
    if (is_word_letter(first)) {
      while (is_word_letter(letter())) keep();
    } else if (first == '"' || first == '\'' || (first == '<' && is_file_name)) {
      const char last = first == '<' ? '>' : first;
      for (bool is_escaped = false; !is_line_end(letter()) && (is_escaped || letter() != last); keep())
        is_escaped = !is_escaped && letter() == '\\';
      if (letter() == last) keep();
    } else if (first == '#' && letter() == '#') {
      keep();
    }
    return token;
  }

  std::string_view m_source;
  std::size_t m_at;
};

}  // namespace

bool source_token::is_word() const { return !text.empty() && std::ranges::all_of(text, is_word_letter); }

bool source_token::is_file_name() const {
  return text.size() > 2 &&
         ((text.front() == '"' && text.back() == '"') || (text.front() == '<' && text.back() == '>'));
}

std::vector<token_list> find_directives(std::string_view source) { return directive_reader{source}.read_all(); }

bool is_include_directive(std::string_view word) {
  return word == "include" || word == "include_next" || word == "import";
}

bool is_include_test(std::string_view word) { return word == "__has_include" || word == "__has_include_next"; }

}  // namespace clmux::detail
