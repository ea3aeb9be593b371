#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "common/base/clock.hpp"
#include "server/device/cuda/free_ranges.hpp"
#include "server/device/cuda/slab_source.hpp"
#include "server/device/driver.hpp"

namespace clmux::server::cuda {

/// A buffer's memory.
struct block : native_memory {
  address start = 0;
  std::size_t size = 0;
  /// As in `device_buffer`.
  std::uint64_t kept_at = 0;
  common::session_id cleared_for{};
};

inline address address_of(const device_buffer& buffer, std::size_t offset) {
  return static_cast<const block&>(*buffer.memory).start + offset;
}

/// The device's memory. It comes from the driver in **slabs**, each of which holds buffers of one session. Addresses
/// with no memory lie between sessions, so that a kernel which runs off a session's memory faults, and changes nobody
/// else's. No call here stalls a launch. Any thread; it must outlive its buffers.
class slab_pool {
 public:
  /// `capacity` is the size of the device's memory.
  static common::result<std::unique_ptr<slab_pool>> create(const context& device, std::size_t capacity);
  void keep_with(slab_keeper& keeper) { m_source.keep_with(keeper); }

  /// As in `driver`. Letting go of the result never waits for the driver.
  common::result<std::shared_ptr<void>> reserve_addresses(address start, std::size_t size);
  common::result<device_buffer> create_buffer(buffer_request request);
  /// Gives back the empty slabs, or those that have been empty for `pool_keep_time`.
  void trim(trimming extent);
  /// Of the empty slabs.
  [[nodiscard]] std::size_t pooled_bytes() const;

 private:
  using made_block = common::result<std::shared_ptr<block>>;

  struct pooled_slab : slab {
    /// Null unless its client chose its addresses. Then a block may span several, and it is in no arena.
    std::shared_ptr<void> reservation;
    std::size_t blocks = 0;
    common::clock::time_point emptied_at = common::clock::now();
  };
  struct arena {
    free_ranges gaps;
    std::size_t in_use = 0;
    std::size_t slabs = 0;
    /// From the name of each slab that an earlier worker made, to its address.
    std::map<std::uint64_t, address> claimed;
  };

  explicit slab_pool(const slab_source& source) : m_source{source} {}

  made_block take_anywhere(common::session_id owner, std::size_t size, std::uint64_t max_pooled);
  made_block take_kept(common::session_id owner, std::uint64_t kept_at, std::size_t size);
  made_block take_at_address(const buffer_request& request);
  /// Finds it addresses, and gives it the memory of `kept`, or else new memory.
  common::result<> map_anywhere(slab& wanted, const common::descriptor* kept = nullptr);
  /// For a hole in the request's reservation that starts at `start` and is at least `room` long.
  common::result<slab> map_at_address(const buffer_request& request, address start, std::size_t room);

  // Under `m_mutex`.
  pooled_slab& add_slab(const slab& mapped, std::shared_ptr<void> reservation = nullptr);
  std::optional<address> find_room(common::session_id owner, std::size_t size);
  std::optional<address> find_claimed(common::session_id owner, std::uint64_t kept_at);
  std::shared_ptr<block> make_block(address start, std::size_t size);
  void use(pooled_slab& within);
  void stop_using(pooled_slab& within);
  pooled_slab& slab_at(address inside) { return std::prev(m_slabs.upper_bound(inside))->second; }

  slab_source m_source;

  /// Held while slabs are released, so that nobody counts on room or addresses that the driver has not yet got back;
  /// and while slabs are mapped at chosen addresses.
  std::mutex m_mapping_mutex;
  /// Guards what follows, and is never held in a driver call.
  mutable std::mutex m_mutex;
  free_ranges m_addresses;
  std::map<address, pooled_slab> m_slabs;
  std::map<common::session_id, arena> m_arenas;
  /// Starts and sizes, until the next `trim`.
  std::vector<std::pair<address, std::size_t>> m_unused_reservations;
  std::size_t m_pooled = 0;
};

}  // namespace clmux::server::cuda
