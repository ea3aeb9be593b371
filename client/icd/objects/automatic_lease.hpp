#pragma once

#include <mutex>

#include "client/core/commands/lease.hpp"

namespace clmux::icd {

/// With `CLMUX_LEASE=1`, a program holds a device's lease from a launch until it has waited for a command and its
/// kernels have ended. Their end alone would not do: a channel's writer may end before its reader is launched. Any
/// thread, without the graph's mutex.
class automatic_lease {
 public:
  automatic_lease();

  [[nodiscard]] bool is_wanted() const { return m_is_wanted; }
  /// Keep the result until the launch is in the graph.
  common::result<std::shared_ptr<detail::lease>> hold(const std::shared_ptr<detail::link>& through);
  void note_wait() {
    if (m_is_wanted) replace(nullptr);
  }
  /// The program has seen this node end. One from before the lease does not count, as its callback may come at any
  /// time.
  void note_end(common::node_id seen);

 private:
  void replace(std::shared_ptr<detail::lease> next);

  const bool m_is_wanted;
  std::mutex m_mutex;
  std::shared_ptr<detail::lease> m_held;
};

}  // namespace clmux::icd
