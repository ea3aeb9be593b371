#pragma once

#include <optional>
#include <vector>

#include "client/core/memory/host_memory.hpp"
#include "client/session/inventory.hpp"
#include "common/base/clock.hpp"

namespace clmux::detail {

class session;

/// One link's buffers that the program has released, and that the worker keeps for a new one of the same size class to
/// use with no call: see `v1::SetAside`. Guarded by the graph's mutex.
class spare_buffers {
 public:
  struct buffer {
    common::buffer_id id{};
    std::unique_ptr<host_block> block;
  };

  explicit spare_buffers(session& remote) : m_remote{&remote} {}

  /// Keeps the buffer as a spare, and takes its block. Returns false if the caller must release the buffer instead.
  [[nodiscard]] bool put(common::buffer_id id, std::unique_ptr<host_block>& block);
  /// Empty unless a spare has a block of `capacity` bytes that is so aligned and addressed. Its contents are undefined.
  [[nodiscard]] std::optional<buffer> take(std::size_t size, std::size_t capacity, std::size_t alignment,
                                           addressing kind);

  /// Releases those that were put before that time. Returns whether any are left.
  bool trim(common::clock::time_point stale_before);
  /// For a worker that has gone.
  void forget_all();

 private:
  struct spare {
    inventory::buffer_record record;
    std::unique_ptr<host_block> block;
    std::uint32_t slot = 0;
    std::uint64_t ticket = 0;
    common::clock::time_point since;
  };

  /// Removes it, and returns it unless the worker has taken it back.
  std::optional<spare> claim(std::vector<spare>::iterator chosen);
  void release_oldest();
  /// Releases the oldest until so many more bytes are within the quota.
  void make_room(std::size_t bytes);

  session* m_remote;
  /// Oldest first.
  std::vector<spare> m_spares;
  std::size_t m_bytes = 0;
  /// A bit for each slot that is taken.
  std::uint64_t m_slots = 0;
  std::uint64_t m_last_ticket = 0;
};

}  // namespace clmux::detail
