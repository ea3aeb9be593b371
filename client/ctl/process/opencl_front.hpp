#pragma once

#include "common/base/result.hpp"

namespace clmux::ctl {

/// Changes the environment so that the commands started from now on see clmux's OpenCL platforms, and no others.
/// Fails if they would see none.
common::result<> offer_only_clmux();

}  // namespace clmux::ctl
