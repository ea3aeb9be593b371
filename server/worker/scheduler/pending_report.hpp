#pragma once

#include "clmux/v1/trace.pb.h"
#include "server/worker/scheduler/turns.hpp"

namespace clmux::server {

/// What each of a session's jobs is waiting for, for `clmuxctl why`.
v1::PendingGraph describe_jobs(const session_state& owner, const admission& rules, const turns& waiting,
                               common::clock::time_point now);

}  // namespace clmux::server
