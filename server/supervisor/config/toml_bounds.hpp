#pragma once

#include <string_view>

#include "common/base/result.hpp"

namespace clmux::supervisor {

/// Refuses a text that would take the TOML parser too deep or too long: it recurses for each part of a dotted key, and
/// compares each table with all earlier ones. An error's message starts with the line's number.
common::result<> check_toml_bounds(std::string_view text);

}  // namespace clmux::supervisor
