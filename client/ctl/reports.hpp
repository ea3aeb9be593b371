#pragma once

#include <string>

#include "clmux/v1/control.pb.h"

namespace clmux::ctl {

// What clmuxctl prints. Tables are for people and may change; the names in the JSON are permanent.

std::string as_tables(const v1::DeviceList& list);
std::string as_tables(const v1::Status& status);
std::string as_tables(const v1::ChangeLimitsReply& limits);

std::string as_json(const v1::DeviceList& list);
std::string as_json(const v1::Status& status);
std::string as_json(const v1::ChangeLimitsReply& limits);

}  // namespace clmux::ctl
