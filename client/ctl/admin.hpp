#pragma once

#include "clmux/v1/status.pb.h"
#include "common/result.hpp"

namespace clmux::ctl {

/// The sessions and workers that this user may see.
common::result<v1::Status> fetch_status();

}  // namespace clmux::ctl
