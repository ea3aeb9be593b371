#pragma once

#include "client/ctl/recording.hpp"

namespace clmux::ctl {

/// Records into a file of the Trace Event Format, and prints how much. Returns the status to exit with.
common::result<int> trace(const recording_plan& plan, const std::string& path, style form);

}  // namespace clmux::ctl
