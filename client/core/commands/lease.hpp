#pragma once

#include <memory>

#include "client/core/graph/link.hpp"

namespace clmux::detail {

/// The sole use of a device for the kernels that are submitted while this lives, until they have ended. Any thread,
/// without the graph's mutex.
class lease {
 public:
  /// Waits for other sessions' kernels and leases.
  static common::result<std::shared_ptr<lease>> take(const std::shared_ptr<link>& through);

  /// For one that the worker has granted.
  explicit lease(std::shared_ptr<link> through);
  lease(const lease&) = delete;
  lease& operator=(const lease&) = delete;
  ~lease();

  [[nodiscard]] bool is_on(const link& through) const { return m_link.get() == &through; }
  /// Whether it was taken before that node was made.
  [[nodiscard]] bool precedes(common::node_id node) const { return node > m_after; }

 private:
  std::shared_ptr<link> m_link;
  common::node_id m_after{};
};

}  // namespace clmux::detail
