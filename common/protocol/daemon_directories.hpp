#pragma once

#include <cstdlib>
#include <string>
#include <vector>

#include "common/protocol/constants.hpp"

namespace clmux::common {

/// Where a client's daemon may be, best first: `$CLMUX_DIR` alone, else `$XDG_RUNTIME_DIR/clmux` and the system's.
inline std::vector<std::string> daemon_directories() {
  if (const char* chosen = std::getenv("CLMUX_DIR"); chosen != nullptr && *chosen != '\0') return {chosen};
  if (const char* runtime = std::getenv("XDG_RUNTIME_DIR"); runtime != nullptr && *runtime != '\0')
    return {std::string{runtime} + "/clmux", system_directory};
  return {system_directory};
}

}  // namespace clmux::common
