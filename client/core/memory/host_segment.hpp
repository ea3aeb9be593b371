#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "client/core/graph/node_state.hpp"
#include "client/session/fork_guard.hpp"
#include "common/os/segment.hpp"

namespace clmux::detail {

struct link;

inline constexpr std::size_t page_size = 4096;

constexpr std::size_t round_up(std::size_t size, std::size_t step) { return (size + step - 1) / step * step; }

/// What kernels find at the addresses that a segment has in this process.
enum class addressing : std::uint8_t {
  nothing,
  /// The segment, on a device that works in place.
  in_place,
  /// The segment, on a discrete device, whose worker pins it whole.
  pinned,
  /// The device's own memory.
  on_device,
};
inline constexpr std::size_t kinds_of_addressing = 4;

/// A **segment** is memory that this process shares with workers. This also records which workers have it. It has no
/// pages until the host needs them. Any thread, without the graph's mutex.
class host_segment {
 public:
  static common::result<std::shared_ptr<host_segment>> create(std::size_t size);
  /// Creates a segment that has the same addresses in that link's worker, and in the workers that replace it.
  static common::result<std::shared_ptr<host_segment>> create_with(const std::shared_ptr<link>& through,
                                                                   std::size_t size, addressing kind);

  host_segment(common::descriptor file, common::mapping memory, addressing kind = addressing::nothing);
  host_segment(const host_segment&) = delete;
  host_segment& operator=(const host_segment&) = delete;
  /// Also under the graph's mutex.
  ~host_segment();

  [[nodiscard]] std::span<std::byte> bytes() const { return m_memory.bytes(); }
  [[nodiscard]] addressing kind() const { return m_kind; }
  /// Shares it with that worker, if need be.
  common::result<common::segment_id> id_on(const std::shared_ptr<link>& through);

  /// Gives pages to the slabs that the range touches. A worker pins whole slabs, and would otherwise be charged for
  /// them.
  common::result<> reserve(byte_range range);
  [[nodiscard]] bool is_reserved(byte_range range) const;
  /// Gives whole pages back. They must never be used again, as a driver that has pinned them would not see new ones.
  void discard(byte_range range);

 private:
  struct share {
    std::weak_ptr<link> with;
    common::segment_id id;
  };

  /// Kept for other devices, and for a worker that replaces a lost one.
  std::shared_ptr<const parent_only_file> m_file;
  common::mapping m_memory;
  addressing m_kind;
  /// By slab.
  std::vector<std::atomic<bool>> m_is_reserved;
  /// Held while a worker is told of it, which may wait for a new worker.
  std::mutex m_share_mutex;
  /// Changing it takes both mutexes.
  std::vector<share> m_shares;
  std::mutex m_list_mutex;
};

}  // namespace clmux::detail
