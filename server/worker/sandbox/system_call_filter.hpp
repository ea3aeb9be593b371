#pragma once

#include "common/base/result.hpp"

namespace clmux::server {

/// Makes the calls that reach other processes, their files or the network fail with EPERM, for the calling thread and
/// its descendants, for good. False, with nothing denied, if the kernel takes no seccomp filter.
common::result<bool> restrict_system_calls();

}  // namespace clmux::server
