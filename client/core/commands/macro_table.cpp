#include "client/core/commands/macro_table.hpp"

#include <algorithm>
#include <deque>
#include <utility>

namespace clmux::detail {

/// Expands tokens once for each way to choose among the definitions of the macros that they use.
class macro_table::expansion {
 public:
  explicit expansion(const macro_table& table) : m_table{&table} {}

  token_list expand(const token_list& tokens) {
    std::deque<source_token> unread{tokens.begin(), tokens.end()};
    token_list done;
    const std::size_t outer = m_open.size();
    while (!unread.empty() && spend(1)) {
      source_token next = take(unread);
      const definition* macro = next.text.empty() || is_open(next.text) ? nullptr : choose(next.text);
      const auto arguments = macro != nullptr ? take_arguments(*macro, unread) : std::nullopt;
      if (!arguments) {
        if (!next.text.empty()) done.push_back(std::move(next));
        continue;
      }
      token_list body = substitute(*macro, *arguments);
      if (!body.empty()) body.front().is_spaced = next.is_spaced;
      m_open.push_back(next.text);
      body.emplace_back();
      unread.insert(unread.begin(), body.begin(), body.end());
    }
    m_open.resize(std::min(outer, m_open.size()));
    return done;
  }

  /// False once every way has been tried.
  bool choose_again() {
    while (!m_choices.empty() && ++m_choices.back().index > m_choices.back().among->size()) m_choices.pop_back();
    return !m_choices.empty() && spend(1);
  }

 private:
  struct choice {
    const std::vector<definition>* among;
    /// One past the last stands for none.
    std::size_t index = 0;
  };

  /// Macros can grow without end.
  bool spend(std::size_t steps) { return (m_steps_left -= std::min(steps, m_steps_left)) != 0; }

  [[nodiscard]] bool is_open(const std::string& name) const {
    constexpr std::size_t deepest = 256;
    return m_open.size() > deepest || std::ranges::count(m_open, name) != 0;
  }

  /// An empty token marks the end of the innermost open macro.
  source_token take(std::deque<source_token>& unread) {
    source_token next = std::move(unread.front());
    unread.pop_front();
    if (next.text.empty()) m_open.pop_back();
    return next;
  }

  const definition* choose(const std::string& name) {
    const auto found = m_table->m_definitions.find(name);
    if (found == m_table->m_definitions.end()) return nullptr;
    auto made = std::ranges::find(m_choices, &found->second, &choice::among);
    if (made == m_choices.end()) made = m_choices.insert(made, {&found->second});
    return made->index < found->second.size() ? &found->second[made->index] : nullptr;
  }

  /// Empty if the macro wants a call, and none follows.
  std::optional<std::vector<token_list>> take_arguments(const definition& macro, std::deque<source_token>& unread) {
    if (!macro.parameters) return std::vector<token_list>{};
    while (!unread.empty() && unread.front().text.empty()) take(unread);
    if (unread.empty() || unread.front().text != "(") return std::nullopt;
    take(unread);
    std::vector<token_list> arguments(1);
    // The count of brackets is also how deep the expansion of the arguments will recurse.
    constexpr int deepest = 256;
    for (int depth = 0; !unread.empty() && depth < deepest && spend(1);) {
      source_token next = take(unread);
      depth += next.text == "(" ? 1 : next.text == ")" ? -1 : 0;
      if (depth < 0) {
        arguments.resize(macro.parameters->size());
        return arguments;
      }
      if (next.text == "," && depth == 0 && !(macro.is_variadic && arguments.size() == macro.parameters->size())) {
        arguments.emplace_back();
      } else if (!next.text.empty()) {
        arguments.back().push_back(std::move(next));
      }
    }
    return std::nullopt;
  }

  token_list substitute(const definition& macro, const std::vector<token_list>& arguments) {
    const token_list& body = macro.body;
    const auto text_at = [&](std::size_t at) { return at < body.size() ? std::string_view{body[at].text} : ""; };
    const auto argument_at = [&](std::size_t at) -> const token_list* {
      for (std::size_t index = 0; index < arguments.size(); ++index) {
        if (macro.parameters->at(index) == text_at(at)) return &arguments[index];
      }
      return nullptr;
    };
    token_list done;
    bool has_left_operand = false;
    for (std::size_t at = 0; at < body.size(); ++at) {
      if (text_at(at) == "##") continue;
      const bool is_pasted = text_at(at - 1) == "##";
      token_list piece{body[at]};
      const bool is_spaced = piece.front().is_spaced && !is_pasted;
      if (text_at(at) == "#" && argument_at(at + 1) != nullptr) {
        piece.front().text = '"' + with_escapes(spelling_of(*argument_at(++at))) + '"';
      } else if (const token_list* argument = argument_at(at)) {
        piece = is_pasted || text_at(at + 1) == "##" ? *argument : expand(*argument);
      }
      const bool joins = is_pasted && has_left_operand;
      has_left_operand = joins || !piece.empty();
      if (piece.empty() || !spend(spelling_of(piece).size())) continue;
      piece.front().is_spaced = is_spaced;
      if (joins && !done.empty()) done.back().text += piece.front().text;
      done.insert(done.end(), piece.begin() + (joins ? 1 : 0), piece.end());
    }
    return done;
  }

  const macro_table* m_table;
  std::vector<choice> m_choices;
  /// The macros whose bodies are being read. They are not expanded within themselves.
  std::vector<std::string> m_open;
  std::size_t m_steps_left = 2'000'000;
};

void macro_table::define(std::span<const source_token> tokens) {
  if (tokens.empty() || !m_spellings.insert(spelling_of(tokens)).second) return;
  definition macro;
  std::size_t at = 1;
  if (at < tokens.size() && tokens[at].text == "(" && !tokens[at].is_spaced) {
    std::vector<std::string>& parameters = macro.parameters.emplace();
    for (++at; at < tokens.size() && tokens[at].text != ")"; ++at) {
      if (tokens[at].is_word()) parameters.push_back(tokens[at].text);
      if (tokens[at].text == "." && !std::exchange(macro.is_variadic, true) && !tokens[at - 1].is_word())
        parameters.emplace_back("__VA_ARGS__");
    }
    at = std::min(at + 1, tokens.size());
  }
  macro.body.assign(tokens.begin() + static_cast<std::ptrdiff_t>(at), tokens.end());
  m_definitions[tokens.front().text].push_back(std::move(macro));
}

std::set<std::string> macro_table::file_names(const token_list& tokens) const {
  std::set<std::string> names;
  expansion way{*this};
  do {
    const source_token whole{spelling_of(way.expand(tokens))};
    if (whole.is_file_name()) names.insert(whole.text);
  } while (way.choose_again());
  return names;
}

std::set<std::string> macro_table::tested_names(const token_list& condition) const {
  std::set<std::string> names;
  if (!leads_to_test(condition)) return names;
  expansion way{*this};
  do {
    const token_list tokens = way.expand(condition);
    for (auto test = tokens.begin(); tokens.end() - test > 2; ++test) {
      if (!is_include_test(test->text)) continue;
      const auto end = std::ranges::find(test + 2, tokens.end(), ")", &source_token::text);
      if (const source_token whole{spelling_of({test + 2, end})}; whole.is_file_name()) names.insert(whole.text);
      test = end - 1;
    }
  } while (way.choose_again());
  return names;
}

/// Few conditions do, and this costs far less than expanding each in every way.
bool macro_table::leads_to_test(const token_list& tokens) const {
  std::set<std::string_view> seen;
  for (std::vector unread{&tokens}; !unread.empty();) {
    const token_list& next = *unread.back();
    unread.pop_back();
    for (const source_token& token : next) {
      if (is_include_test(token.text)) return true;
      const auto found = m_definitions.find(token.text);
      if (found == m_definitions.end() || !seen.insert(token.text).second) continue;
      for (const definition& each : found->second) unread.push_back(&each.body);
    }
  }
  return false;
}

std::string spelling_of(std::span<const source_token> tokens) {
  std::string text;
  for (const source_token& token : tokens) (text += token.is_spaced && !text.empty() ? " " : "") += token.text;
  return text;
}

std::string with_escapes(std::string_view text) {
  std::string escaped;
  for (const char letter : text) (escaped += letter == '"' || letter == '\\' ? "\\" : "") += letter;
  return escaped;
}

}  // namespace clmux::detail
