#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "common/base/clock.hpp"
#include "server/device/cuda/context.hpp"
#include "server/device/cuda/free_ranges.hpp"
#include "server/device/driver.hpp"

namespace clmux::server::cuda {

/// A buffer's part of a slab.
struct block : native_memory {
  address start = 0;
  std::size_t size = 0;
  common::session_id cleared_for{};
};

inline address address_of(const device_buffer& buffer, std::size_t offset) {
  return static_cast<const block&>(*buffer.memory).start + offset;
}

/// The device's memory. It comes from the driver in **slabs**, each of which holds buffers of one session. Addresses
/// with no memory lie between slabs, so that a kernel which runs off a session's memory faults, and changes nobody
/// else's. No call here stalls a launch. Any thread; it must outlive its blocks.
class slab_pool {
 public:
  /// `capacity` is the size of the device's memory.
  static common::result<std::unique_ptr<slab_pool>> create(const context& device, std::size_t capacity);

  /// Letting go of a block never calls the driver.
  common::result<std::shared_ptr<block>> take(common::session_id owner, std::size_t size);
  /// Gives back the empty slabs, or those that have been empty for `pool_keep_time`.
  void trim(trimming extent);
  /// Of the empty slabs.
  [[nodiscard]] std::size_t pooled_bytes() const;

 private:
  struct slab {
    common::session_id owner{};
    std::size_t size = 0;
    allocation_handle memory{};
    std::size_t in_use = 0;
    common::clock::time_point emptied_at;
  };
  struct arena {
    free_ranges gaps;
    std::size_t in_use = 0;
    std::size_t slabs = 0;
  };

  slab_pool(const context& device, std::size_t granularity) : m_device{&device}, m_granularity{granularity} {}

  /// Gives its address.
  common::result<address> map_slab(slab& wanted);
  // Under `m_mutex`.
  std::optional<address> find_room(common::session_id owner, std::size_t size);
  std::shared_ptr<block> make_block(address start, std::size_t size);
  slab& slab_at(address inside) { return std::prev(m_slabs.upper_bound(inside))->second; }

  const context* m_device;
  /// Of slabs' sizes and addresses. It is also the gap after each.
  std::size_t m_granularity;

  /// Held while slabs are released, so that nobody counts on room that the driver has not yet got back.
  std::mutex m_trim_mutex;
  /// Guards what follows, and is never held in a driver call.
  mutable std::mutex m_mutex;
  free_ranges m_addresses;
  std::map<address, slab> m_slabs;
  std::map<common::session_id, arena> m_arenas;
  std::size_t m_pooled = 0;
};

}  // namespace clmux::server::cuda
