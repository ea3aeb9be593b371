#pragma once

#include <initializer_list>

#include <toml++/toml.h>
#include <boost/algorithm/string/predicate.hpp>
#include <boost/algorithm/string/trim.hpp>

#include "common/base/text.hpp"
#include "server/supervisor/config/quantity.hpp"

namespace clmux::supervisor {

template <typename T>
using choices = std::initializer_list<std::pair<std::string_view, T>>;

/// A value in the configuration, with what a complaint about it needs.
struct field {
  const toml::node& node;
  std::string_view file;
  std::string_view key;
  std::string_view example;

  [[nodiscard]] std::string origin() const { return fmt::format("{}:{}", file, node.source().begin.line); }

  [[nodiscard]] tl::unexpected<common::error> must_be(std::string_view expected) const {
    // Quoted back, since the fault may be a character that an editor does not show.
    const std::string found =
        node.is_string() ? fmt::format("is \"{}\" but ", common::printable(node.ref<std::string>())) : "";
    return common::fail(common::error_code::invalid, "{}: `{}` {}must be {}, as in `{}`", origin(), key, found,
                        expected, example);
  }

  template <typename T>
  [[nodiscard]] common::result<T> choice(choices<T> all) const {
    const std::string wanted = boost::trim_copy(node.value_or(std::string{}));
    std::string names;
    for (const auto& each : all) {
      if (boost::iequals(each.first, wanted)) return each.second;
      names += fmt::format("{}{}", names.empty() ? "" : ", ", each.first);
    }
    return must_be(fmt::format("one of {}, in quotes", names));
  }

  [[nodiscard]] common::result<bool> flag() const {
    if (const auto value = node.value_exact<bool>()) return *value;
    return must_be("true or false, without quotes");
  }

  [[nodiscard]] common::result<std::string> text() const {
    if (const auto value = node.value_exact<std::string>()) return *value;
    return must_be("text in quotes");
  }

  [[nodiscard]] common::result<std::string> text_or_number() const {
    if (const auto number = node.value_exact<std::int64_t>()) return std::to_string(*number);
    return text();
  }

  [[nodiscard]] common::result<std::string> path() const {
    std::string value = node.value_or(std::string{});
    if (value.starts_with('/') && value.find('\0') == std::string::npos) return value;
    return must_be("an absolute path, in quotes");
  }

  [[nodiscard]] common::result<std::uint64_t> amount(const quantity& allowed) const {
    const bool bare = allowed.kind == measure::count;
    auto parsed = parse_quantity(bare == node.is_integer() ? text_or_number().value_or("") : "", allowed);
    if (parsed) return parsed;
    if (!bare && node.is_string()) return must_be(parsed.error().message);
    return must_be(parsed.error().message + (bare ? ", without quotes" : ", in quotes"));
  }

  /// Gives `read` each element in turn, until it fails.
  template <typename Read>
  common::result<> each(Read read, std::string_view expected = "a list in square brackets") const {
    if (!node.is_array()) return must_be(expected);
    for (const toml::node& element : *node.as_array()) {
      if (common::result<> done = read(field{element, file, key, example}); !done) return done;
    }
    return {};
  }
};

}  // namespace clmux::supervisor
