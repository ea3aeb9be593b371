#pragma once

#include <mutex>
#include <vector>

#include "common/protocol/channel_layout.hpp"
#include "server/worker/objects/object_table.hpp"
#include "server/worker/objects/user_memory.hpp"

namespace clmux::server {

using buffer_table = object_table<common::buffer_id, device_buffer>;

/// The buffers that a client has set aside to use again: see `v1::SetAside`. They stay in their table and stay charged,
/// so using one again cannot fail. Any thread.
class spare_buffers {
 public:
  explicit spare_buffers(buffer_table& buffers) : m_buffers{&buffers} {}

  /// Until this, the session can have none.
  void open(common::channel_layout& shared) { m_shared = &shared; }

  common::result<> set_aside(const v1::SetAside& request);
  common::result<> reuse(const v1::Reuse& request);
  /// For a buffer that the client releases.
  void forget(common::buffer_id buffer);

  /// Releases those that the client has not claimed. Returns whether there were any.
  bool take_back();
  /// Tells the client whether to set no more aside.
  void refuse(bool refused);

  struct totals {
    std::uint64_t count = 0;
    std::uint64_t bytes = 0;
  };
  [[nodiscard]] totals total() const;

 private:
  struct spare {
    common::buffer_id buffer;
    std::uint32_t slot;
    std::uint64_t ticket;
    std::uint64_t bytes;
  };

  buffer_table* m_buffers;
  common::channel_layout* m_shared = nullptr;
  mutable std::mutex m_mutex;
  std::vector<spare> m_spares;
};

}  // namespace clmux::server
