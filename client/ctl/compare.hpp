#pragma once

#include "client/ctl/output.hpp"
#include "client/ctl/process/child.hpp"

namespace clmux::ctl {

struct comparison_plan {
  unsigned copies = 8;
  /// Whether one copy runs first each way, untimed, so that both have their programs cached.
  bool warms_up = true;
};

/// Runs copies of an OpenCL program directly and then through clmux, and prints both times. Returns how to end.
common::result<ending> compare(const std::vector<std::string>& command, const comparison_plan& plan, style form);

}  // namespace clmux::ctl
