#pragma once

#include "clmux/v1/control.pb.h"
#include "common/result.hpp"

namespace clmux::ctl {

// The calls of the Admin service. A refusal comes back as the error.

/// The sessions and workers that this user may see.
common::result<v1::Status> fetch_status();
common::result<v1::ChangeLimitsReply> change_limits(const v1::ChangeLimitsRequest& request);
common::result<> end_sessions(const v1::Target& target);

}  // namespace clmux::ctl
