#pragma once

#include <optional>

#include "client/ctl/output.hpp"

namespace clmux::ctl {

struct top_options {
  double seconds = 1;
  /// Otherwise, for ever on a terminal and once elsewhere.
  std::optional<unsigned> count;
};

/// Shows what each device, user and process has done in each interval.
common::result<> show_top(const top_options& chosen, style form);

}  // namespace clmux::ctl
