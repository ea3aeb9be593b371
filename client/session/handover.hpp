#pragma once

#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "client/session/fork_guard.hpp"
#include "clmux/v1/handover.pb.h"
#include "common/base/ids.hpp"
#include "common/os/segment.hpp"

namespace clmux::detail {

/// A **handover** is what a worker that leaves on purpose gives this process: the state of its commands, and its saved
/// buffers.
class handover {
 public:
  /// From a Notice's descriptors. Null if they cannot be read, which is as if the worker had died.
  static std::shared_ptr<const handover> receive(std::vector<common::descriptor> attachments);

  [[nodiscard]] const v1::Handover& message() const { return m_message; }
  /// Null if no buffer was saved.
  [[nodiscard]] const common::descriptor* contents() const { return m_contents ? &m_contents->file : nullptr; }
  /// Where in `contents` the device's copy of that buffer starts.
  [[nodiscard]] std::optional<std::uint64_t> offset_of(common::buffer_id buffer) const;
  /// That copy, or null.
  [[nodiscard]] const std::byte* copy_of(common::buffer_id buffer) const;

 private:
  v1::Handover m_message;
  std::optional<parent_only_file> m_contents;
  std::optional<common::mapping> m_memory;
  std::unordered_map<common::buffer_id, std::uint64_t> m_offsets;
};

}  // namespace clmux::detail
