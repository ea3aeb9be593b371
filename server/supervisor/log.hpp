#pragma once

#include <string>
#include <string_view>

#include "clmux/v1/status.pb.h"

namespace clmux::supervisor {

/// Sends the log to the journal if that is where the standard error goes, and otherwise there. Workers get the level.
void start_log(const std::string& level);

/// One line, whose figures are also the journal's fields. `ending` is one word.
void log_session_end(const v1::SessionStatus& session, std::string_view ending, std::uint64_t length_ns);

}  // namespace clmux::supervisor
