#pragma once

#include <string>

#include "common/descriptor.hpp"
#include "server/supervisor/configuration.hpp"

namespace clmux::supervisor {

/// Serves in `directory` until a signal ends it. Call it while the process has one thread.
/// Once it is serving, it writes one byte to `ready`, if that is open, and closes it.
common::result<> run(const configuration& config, const std::string& directory, common::descriptor ready);

}  // namespace clmux::supervisor
