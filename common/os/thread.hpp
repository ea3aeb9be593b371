#pragma once

#include <functional>

#include "common/base/result.hpp"

namespace clmux::common {

/// Starts a thread that nobody joins. It takes none of the signals that are sent to the process, which a program may
/// be awaiting with `sigwait`. A failure is `limit_exceeded`, and names the limit.
result<> start_thread(const char* name, std::function<void()> work);

}  // namespace clmux::common
