#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/result.hpp"

namespace clmux::ctl {

/// Runs the command against a daemon of its own, and returns the status to exit with: the command's, or the daemon's
/// if that refused to start and has said why. It forks, so the process must have one thread.
common::result<int> run_with_private_daemon(const std::optional<std::string>& config_file,
                                            const std::vector<std::string>& command);

}  // namespace clmux::ctl
