#pragma once

#include "client/ctl/profile/recording.hpp"

namespace clmux::ctl {

/// Runs the command, and then writes where its time went. Returns how to end.
common::result<ending> profile(const std::vector<std::string>& command, bool opencl, const std::string& path,
                               style form);

}  // namespace clmux::ctl
