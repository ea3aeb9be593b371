#pragma once

#include <string>

#include "clmux/v1/control.pb.h"

namespace clmux::ctl {

/// Says where a session with a `moved_because` has moved, and why, as the rest of a sentence about it. Safe for a
/// terminal.
std::string move_text(const v1::SessionStatus& session);

// The listings of what the daemon has.

std::string as_tables(const v1::DeviceList& list);
std::string as_tables(const v1::Status& status);
std::string as_tables(const v1::ChangeLimitsReply& limits);
std::string as_tables(const v1::AccountList& list);

std::string as_json(const v1::DeviceList& list);
std::string as_json(const v1::Grant& grant);
std::string as_json(const v1::Status& status);
std::string as_json(const v1::ChangeLimitsReply& limits);
std::string as_json(const v1::AccountList& list);

}  // namespace clmux::ctl
