#pragma once

// To **bind** storage is to make its buffer in a worker. If there is no room, these functions first free what the
// program has released, and try again. Any thread, without the graph's mutex.

#include "client/core/graph/link.hpp"

namespace clmux::detail {

/// As `storage::bind`. Commands that are in flight may hold buffers that the program has released, so it may wait for
/// them.
common::result<common::buffer_id> bind_buffer(const std::shared_ptr<link>& through, storage& data,
                                              const placement& wanted = {},
                                              const v1::ParameterRef* first_use = nullptr);

/// Gives host pages to all that the node touches, unless a worker runs it.
common::result<> reserve_host_pages(const node_request& request);

}  // namespace clmux::detail
