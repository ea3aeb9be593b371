#pragma once

#include <future>
#include <optional>
#include <vector>

#include "clmux/v1/handover.pb.h"
#include "common/os/segment.hpp"
#include "server/worker/objects/session_objects.hpp"
#include "server/worker/recovery/buffer_mover.hpp"

namespace clmux::server {

/// The device's copies of one session's buffers, on their way into a segment for its client. It must live until all
/// `copies` have ended. One thread at a time.
class saved_buffers {
 public:
  explicit saved_buffers(buffer_table::contents buffers) : m_buffers{std::move(buffers)} {}

  [[nodiscard]] bool is_empty() const { return m_buffers.empty(); }
  /// Makes the segment, which may take seconds.
  common::result<> allocate();
  /// After `allocate`, on the dispatch thread.
  void start_copies(buffer_mover& mover);
  /// Each says whether the driver succeeded.
  [[nodiscard]] std::vector<std::future<bool>>& copies() { return m_copies; }

  /// Once all have succeeded: says where each buffer is, and gives the segment away. That is empty if there is none.
  common::descriptor finish(v1::Handover& handover);

 private:
  buffer_table::contents m_buffers;
  common::descriptor m_segment;
  std::optional<common::mapping> m_memory;
  std::vector<std::future<bool>> m_copies;
};

inline tl::unexpected<common::error> copy_has_failed() {
  return common::fail(common::error_code::device_lost, "the driver failed to copy a buffer");
}

}  // namespace clmux::server
