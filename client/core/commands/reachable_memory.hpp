#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "client/core/graph/link.hpp"

namespace clmux::detail {

/// Allocations that have the same addresses in the program and in one device's worker. A kernel may reach any of them
/// through a stored pointer, so a new worker needs them all, and not just a launch's arguments. Any thread, without the
/// graph's mutex.
class reachable_memory {
 public:
  /// For a device with `shared_addresses`. It is bound on that link.
  common::result<std::shared_ptr<storage>> allocate(const std::shared_ptr<link>& through, std::size_t size,
                                                    std::size_t alignment);
  /// For one that the program has freed.
  void forget(const storage& freed);

  /// Before each launch.
  common::result<> bind_all(const std::shared_ptr<link>& through) {
    return m_all_bound_on == through->serial ? common::result<>{} : bind_each(through);
  }

 private:
  common::result<> bind_each(const std::shared_ptr<link>& through);

  std::mutex m_mutex;
  std::map<const storage*, std::weak_ptr<storage>> m_live;
  std::uint64_t m_allocated = 0;
  /// A link's serial, or 0. Changing it takes the mutex.
  std::atomic<std::uint64_t> m_all_bound_on = 0;
};

}  // namespace clmux::detail
