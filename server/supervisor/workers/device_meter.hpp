#pragma once

#include <sys/types.h>

#include <map>

#include "common/base/clock.hpp"

namespace clmux::supervisor {

/// Divides one device's time among its workers. A worker sees only its own lanes, so it also reports as its own the
/// time in which the driver ran another worker's kernels. A state machine: the caller supplies the time.
class device_meter {
 public:
  /// For a worker whose lanes have had work for `busy` since its last report. Returns the part of that to charge: 1,
  /// unless the workers together have lately claimed more time than has passed.
  double note(pid_t worker, std::chrono::nanoseconds busy, common::clock::time_point now);

 private:
  struct claim {
    /// The part of the time that it has lately been busy.
    double load = 0;
    common::clock::time_point at;
  };

  std::map<pid_t, claim> m_claims;
};

}  // namespace clmux::supervisor
