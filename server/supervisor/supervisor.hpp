#pragma once

#include <optional>
#include <string>

#include "common/os/descriptor.hpp"
#include "server/supervisor/config/configuration.hpp"

namespace clmux::supervisor {

/// What the command line says.
struct options {
  std::string directory;
  std::optional<std::string> config_file;
  /// Whether a file that does not exist stands for an empty one.
  bool config_is_optional = false;
  std::optional<std::string> state_directory;
  bool system = false;

  [[nodiscard]] common::result<configuration> read_settings() const;
};

/// Serves until a signal ends it. Call it while the process has one thread.
/// Once it is serving, it writes one byte to `ready`, if that is open, and closes it.
common::result<> run(const options& chosen, common::descriptor ready);

}  // namespace clmux::supervisor
