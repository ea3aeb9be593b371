#include "server/device/cuda/ptx/outline.hpp"

#include <algorithm>

#include "common/base/text.hpp"

namespace clmux::server::ptx {
namespace {

using common::result;

bool is_among(token word, std::initializer_list<token> choices) {
  return std::ranges::find(choices, word) != choices.end();
}

/// Past the end, every token is empty.
class cursor {
 public:
  explicit cursor(tokens all) : m_rest{all} {}

  [[nodiscard]] bool at_end() const { return m_rest.empty(); }
  [[nodiscard]] token peek(std::size_t ahead = 0) const { return ahead < m_rest.size() ? m_rest[ahead] : token{}; }
  token take() { return at_end() ? token{} : std::exchange(m_rest, m_rest.subspan(1)).front(); }
  bool skip(token expected) { return peek() == expected && !take().empty(); }
  /// Up to the first of these, which stays.
  tokens take_until(std::initializer_list<token> ends) {
    const auto count = std::ranges::find_first_of(m_rest, ends) - m_rest.begin();
    return std::exchange(m_rest, m_rest.subspan(static_cast<std::size_t>(count)))
        .first(static_cast<std::size_t>(count));
  }
  /// What has been taken since `earlier` was a copy of this.
  [[nodiscard]] tokens since(const cursor& earlier) const {
    return earlier.m_rest.first(earlier.m_rest.size() - m_rest.size());
  }

 private:
  tokens m_rest;
};

tl::unexpected<common::error> unexpected_token(const cursor& at) {
  if (at.at_end()) return refuse("its PTX ends too soon");
  return refuse("its PTX has `{}` where the CUDA back end does not expect it",
                common::printable(at.peek().substr(0, 64)));
}

result<> read_variable(cursor& at, item& variable) {
  const tokens declaration = at.take_until({"[", "=", ";"});
  at.take_until({";"});
  if (declaration.empty() || !at.skip(";")) return unexpected_token(at);
  variable.name = declaration.back();
  return {};
}

result<> read_body(cursor& at, item& code) {
  code.body_start = at.take();
  for (int depth = 1; depth != 0;) {
    if (is_among(at.peek(), {"{", "}"})) {
      depth += at.take() == "{" ? 1 : -1;
    } else if (at.peek(1) == ":") {
      at.take_until({":"});
      at.take();
    } else {
      const cursor start = at;
      at.take_until({";"});
      if (!at.skip(";")) return unexpected_token(at);
      code.statements.push_back(at.since(start));
    }
  }
  return {};
}

result<> read_code(cursor& at, item& code) {
  // A function's result comes before its name.
  if (code.what == item::kind::function && at.skip("(")) {
    at.take_until({")"});
    at.take();
  }
  code.name = at.take();
  if (at.skip("(")) {
    while (at.peek() == ".param") {
      code.parameters.push_back(at.take_until({",", ")"}));
      at.skip(",");
    }
    if (at.peek() != ")") return unexpected_token(at);
    code.parameters_end = at.take();
  } else if (code.what == item::kind::kernel) {
    return unexpected_token(at);
  }
  while (is_among(at.peek(), {".reqntid", ".maxntid", ".minnctapersm", ".maxnreg"})) {
    at.take();
    do at.take();
    while (at.skip(","));
  }
  at.skip(".noreturn");
  if (at.peek() == "{") return read_body(at, code);
  if (code.what == item::kind::kernel || !at.skip(";")) return unexpected_token(at);
  code.what = item::kind::prototype;
  return {};
}

result<item> read_item(cursor& at) {
  const cursor start = at;
  if (is_among(at.peek(), {".visible", ".weak"}) || (at.peek() == ".extern" && at.peek(1) == ".func")) at.take();
  if (!is_among(at.peek(), {".entry", ".func", ".global", ".const", ".shared"})) return unexpected_token(at);
  item found{.directive = at.take()};
  if (found.directive == ".entry") found.what = item::kind::kernel;
  if (found.directive == ".func") found.what = item::kind::function;
  return (found.what == item::kind::variable ? read_variable(at, found) : read_code(at, found)).map([&] {
    found.all = at.since(start);
    return std::move(found);
  });
}

}  // namespace

result<outline> read_outline(tokens module) {
  cursor at{module};
  outline found;
  if (!at.skip(".version")) return refuse("its binary is not PTX");
  found.version = at.take();
  if (!at.skip(".target")) return unexpected_token(at);
  found.architecture = at.take();
  for (const token expected : {",", "texmode_independent", ".address_size", "64"}) {
    if (!at.skip(expected)) return unexpected_token(at);
  }
  while (!at.at_end()) {
    auto next = read_item(at);
    if (!next) return common::pass_on(next);
    found.items.push_back(std::move(*next));
  }
  return found;
}

}  // namespace clmux::server::ptx
