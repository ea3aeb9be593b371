#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "common/base/result.hpp"

namespace clmux::server::ptx {

/// A word, a quoted string or one punctuation mark. It points into the text, so it also says where it is.
using token = std::string_view;
using tokens = std::span<const token>;

/// Leaves out spaces and comments. A word is a name, a number, a directive, a register, or an instruction with all of
/// its dotted parts.
common::result<std::vector<token>> tokenize(std::string_view text);

/// From the start of the first to the end of the last.
inline std::string_view text_of(tokens run) { return {run.front().begin(), run.back().end()}; }

template <typename... Args>
[[nodiscard]] tl::unexpected<common::error> refuse(fmt::format_string<Args...> format, Args&&... args) {
  return common::fail(common::error_code::feature_not_supported, format, std::forward<Args>(args)...);
}

}  // namespace clmux::server::ptx
