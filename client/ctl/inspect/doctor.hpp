#pragma once

#include "client/ctl/output.hpp"

namespace clmux::ctl {

/// Checks all that a program needs, and prints the cure for each fault. It fails if any check does.
common::result<> run_doctor(style form);

}  // namespace clmux::ctl
