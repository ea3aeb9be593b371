#pragma once

#include <string>

#include "common/base/result.hpp"

namespace clmux::server {

/// Drivers write kernels' printf text to the process's standard output. This turns that into a pipe, and
/// starts a thread that reads it.
common::result<> capture_standard_output();

/// What has been written since the last call, up to 32 MiB; the rest is dropped. For the dispatch thread only.
std::string take_standard_output();

}  // namespace clmux::server
