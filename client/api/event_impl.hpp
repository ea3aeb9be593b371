#pragma once

#include <memory>

#include "client/api/errors.hpp"
#include "clmux/event.hpp"

namespace clmux::detail {

struct event_impl : node_state {
  std::weak_ptr<error_sink> queue;
  /// 0 unless its queue profiles.
  std::uint64_t submit_ns = 0;
  /// The node whose times it reports, if that is not its own.
  node_ref timed;
};

}  // namespace clmux::detail
