#pragma once

#include "clmux/queue.hpp"

namespace clmux {
namespace detail {
class lease_impl;
}

/// Sole use of a device for this process's kernels, as kernels that are joined by pipes need. Each kernel that is
/// submitted while it lives runs as soon as it is ready or fails with `errc::limit_exceeded`, and no other process's
/// kernel runs.
class CLMUX_API board_lease : public detail::handle<detail::lease_impl> {
 public:
  /// Waits for other processes' running kernels and leases. The lease ends when its last copy has been destroyed and
  /// the commands submitted until then have ended, or when it has kept another process waiting for `lease_time`.
  explicit board_lease(const queue& user);
};

}  // namespace clmux
