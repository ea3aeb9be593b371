#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <tuple>

#include "server/device/driver.hpp"
#include "server/device/opencl/native.hpp"
#include "server/device/opencl/placement.hpp"

namespace clmux::server {

/// The memory of a device that does not run on segments in place. Letting go of a block never calls the driver, which
/// may wait for every running kernel: the block comes back here. Any thread; it must outlive its blocks.
class memory_pool {
 public:
  explicit memory_pool(const open_device& device);

  common::result<std::shared_ptr<opencl_memory>> take(const buffer_request& request);
  void trim(trimming extent);
  [[nodiscard]] bool has_surplus() const;
  void describe(v1::WorkerUsage& usage) const;

 private:
  using location_id = std::uint32_t;
  using block = std::unique_ptr<opencl_memory>;
  using shelf = std::tuple<std::size_t, std::optional<location_id>, std::optional<std::uint32_t>>;

  struct account {
    std::uint64_t used = 0;
    std::uint64_t pooled = 0;
  };

  common::result<block> find_or_create(const buffer_request& request);
  block reuse(const shelf& wanted);
  common::result<> charge(const opencl_memory& fresh, std::uint64_t max_pooled);
  [[nodiscard]] std::optional<std::uint64_t> capacity_of(std::optional<location_id> location) const;
  /// What may stay pooled there for long.
  [[nodiscard]] std::uint64_t allowance_at(std::optional<location_id> location) const;
  void give_back(block memory);

  const open_device* m_device;
  std::unique_ptr<placement> m_placement;

  /// Held while blocks are released, so that nobody counts on room that the driver has not yet got back.
  std::mutex m_trim_mutex;
  /// Guards what follows, and is never held in a driver call.
  mutable std::mutex m_mutex;
  std::multimap<shelf, block> m_free;
  std::map<std::optional<location_id>, account> m_accounts;
};

}  // namespace clmux::server
