#pragma once

#include <map>
#include <optional>
#include <string>

namespace clmux::test {

/// Parses the bytes as a compact message, and gives that message's bytes. Empty if they do not parse.
using echo = std::optional<std::string> (*)(const std::string& bytes);

/// By the names of the messages that the library sends or receives. They hold all the others.
const std::map<std::string, echo>& compact_echoes();

}  // namespace clmux::test
