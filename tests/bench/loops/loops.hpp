#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "tests/bench/loops/workbench.hpp"

namespace clmux::bench {

/// A pattern of OpenCL calls that real programs repeat. A wrong result throws.
struct loop {
  std::string_view name;
  /// Is timed. Rounds are numbered from 0, since the workbench was last reset.
  std::function<void(cl_uint round)> once;
  /// Is not timed, and checks what the rounds left unread.
  std::function<void(cl_uint rounds)> check;
};

/// They refer to `on`.
std::vector<loop> all_loops(workbench& on, std::size_t scratch_bytes);

/// The most of `hundred_wide` that one context can take: one thread feeds eight queues in turn.
loop ceiling_loop(workbench& on);

}  // namespace clmux::bench
