#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "client/core/memory/host_segment.hpp"
#include "clmux/v1/objects.pb.h"
#include "common/base/clock.hpp"

namespace clmux::detail {

/// Fills `bytes`, whose size is a multiple of the pattern's and not 0.
void repeat(std::string_view pattern, std::span<std::byte> bytes);

inline bool overlap(std::span<const std::byte> one, std::span<const std::byte> other) {
  return std::less{}(one.data(), other.data() + other.size()) && std::less{}(other.data(), one.data() + one.size());
}

/// Null unless the bytes are all in one of the segments that blocks come from.
std::shared_ptr<host_segment> find_segment(std::span<const std::byte> bytes);

/// From now on, large blocks start at different places in a page. Otherwise the elements that a CPU's kernel takes from
/// several arrays all compete for one cache set, which can halve its speed.
void stagger_blocks();

/// No block is ever again taken from the bytes of that segment that are now in use, since a worker may still write to
/// them.
void forfeit_segment(const std::byte* inside);

/// Closes the segments that have been empty since before that time, and discards the free pages of those that have been
/// nearly empty. Returns whether a later call could do more. Without the graph's mutex.
bool trim_host_memory(common::clock::time_point stale_before);

/// Asks for memory that has the same addresses in this process and in a link's worker.
struct addressed {
  std::shared_ptr<link> on;
  addressing kind = addressing::nothing;
};

/// A range of a segment. Small blocks share segments. Any thread, without the graph's mutex.
class host_block {
 public:
  /// `alignment` is a power of two, at most a page.
  static common::result<std::unique_ptr<host_block>> allocate(std::size_t size, std::size_t alignment,
                                                              const addressed& where = {});
  host_block(const host_block&) = delete;
  host_block& operator=(const host_block&) = delete;
  /// No worker may still be using it. Also under the graph's mutex.
  ~host_block();

  [[nodiscard]] std::byte* data() const { return m_data; }
  [[nodiscard]] std::size_t size() const { return m_size; }
  [[nodiscard]] addressing kind() const { return m_segment->kind(); }
  /// Gives pages to some of its bytes. That must come before the host or a worker touches them.
  [[nodiscard]] common::result<> reserve(byte_range range) const;
  /// Fills in the segment and the offset, first sharing the segment with that worker if need be.
  common::result<> locate(const std::shared_ptr<link>& through, v1::CreateBufferRequest& request) const;

 private:
  host_block(std::shared_ptr<host_segment> segment, byte_range range, byte_range used);

  [[nodiscard]] std::size_t offset() const { return static_cast<std::size_t>(m_data - m_segment->bytes().data()); }

  std::shared_ptr<host_segment> m_segment;
  /// With its padding.
  byte_range m_range;
  std::byte* m_data;
  std::size_t m_size;
};

}  // namespace clmux::detail
