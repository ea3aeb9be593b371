#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "client/core/graph/link.hpp"

namespace clmux::detail {

/// Who may read and write an allocation directly, with no copy command.
enum class users : bool { device, host_and_device };

/// One device's SVM and USM. Where the device has `shared_addresses`, a kernel may reach any of it through a stored
/// pointer, and so needs all of it, and not just its arguments. Any thread, without the graph's mutex.
class reachable_memory {
 public:
  /// It is bound on that link, unless it awaits a place there.
  common::result<std::shared_ptr<storage>> allocate(const std::shared_ptr<link>& through, std::size_t size,
                                                    std::size_t alignment, users who, const placement& wanted = {});
  /// For one that the program has freed.
  void forget(const storage& freed);

  /// For each node that runs kernels. While an allocation's contents are lost, it makes the node fail.
  common::result<> prepare(node_request& request) {
    auto& work = std::get<device_work>(request.work);
    const std::uint64_t epoch = work.through->epoch;
    if (m_on_device != 0) work.epoch = epoch;
    return m_whole_in == epoch ? common::result<>{} : restore(request, epoch);
  }

 private:
  common::result<> restore(node_request& request, std::uint64_t epoch);

  std::mutex m_mutex;
  std::map<const storage*, std::weak_ptr<storage>> m_live;
  std::uint64_t m_allocated = 0;
  // These two change only under the mutex. This one counts the allocations that live on the device.
  std::atomic<std::size_t> m_on_device = 0;
  /// The `link::epoch` in which the worker was last known to have every allocation, or 0.
  std::atomic<std::uint64_t> m_whole_in = 0;
};

}  // namespace clmux::detail
