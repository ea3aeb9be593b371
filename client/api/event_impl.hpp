#pragma once

#include <memory>

#include "client/api/errors.hpp"
#include "clmux/event.hpp"

namespace clmux::detail {

struct event_impl : node_state {
  std::weak_ptr<error_sink> queue;
  /// 0 unless its queue profiles.
  std::uint64_t submit_ns = 0;
  /// For a command of two nodes, this being the second: the first, and whether the command ends with that.
  node_ref first;
  bool ends_with_first = false;
};

}  // namespace clmux::detail
