#pragma once

#include <optional>
#include <string>

#include "common/base/result.hpp"

namespace clmux::supervisor {

/// The file's bytes, or nothing if there is no such file.
common::result<std::optional<std::string>> read_state_file(const std::string& path);

/// Waits for the disk. After a failure or a crash, the old file stands.
common::result<> write_state_file(const std::string& path, const std::string& bytes);

/// Renames a file that cannot be trusted, and returns its new path.
common::result<std::string> set_aside(const std::string& path);

}  // namespace clmux::supervisor
