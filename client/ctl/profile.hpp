#pragma once

#include "client/ctl/recording.hpp"

namespace clmux::ctl {

/// Runs the command, and then writes what each of its kernels took. Returns the status to exit with.
common::result<int> profile(const std::vector<std::string>& command, bool opencl, const std::string& path, style form);

}  // namespace clmux::ctl
