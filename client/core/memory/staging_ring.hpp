#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <optional>

#include "client/core/memory/host_segment.hpp"
#include "common/base/pooled.hpp"

namespace clmux::detail {

/// One link's shared memory through which small reads and writes of ordinary memory pass. Each then is one command on
/// the device, and the worker soon pins the whole ring. Any thread.
class staging_ring {
 public:
  struct range {
    std::size_t offset = 0;
    bool is_free = false;
  };
  struct range_releaser {
    staging_ring* ring;
    void operator()(range* done) const { ring->give_back(*done); }
  };
  /// It must not outlive the ring.
  using reservation = std::unique_ptr<range, range_releaser>;

  struct space {
    reservation held;
    std::byte* data;
    common::segment_id segment;
  };

  /// Empty if there is no room now. `through` is the ring's own link. Without the graph's mutex.
  std::optional<space> take(const std::shared_ptr<link>& through, std::size_t size);

 private:
  void give_back(range& done);

  /// Never held for long.
  std::mutex m_mutex;
  /// Null until the first use.
  std::shared_ptr<host_segment> m_segment;
  common::segment_id m_segment_id{};
  /// Oldest first. The oldest is not free.
  std::deque<range, common::pooled<range>> m_taken;
  std::size_t m_next = 0;
};

}  // namespace clmux::detail
