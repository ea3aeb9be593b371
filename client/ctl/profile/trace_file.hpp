#pragma once

#include "client/ctl/profile/recording.hpp"

namespace clmux::ctl {

/// Records into a file of the Trace Event Format, and prints how much. Returns how to end.
common::result<ending> trace(const recording_plan& plan, const std::string& path, style form);

}  // namespace clmux::ctl
