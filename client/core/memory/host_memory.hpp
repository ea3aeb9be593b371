#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "client/core/graph/link.hpp"

namespace clmux::detail {

inline constexpr std::size_t page_size = 4096;

/// Fills `bytes`, whose size is a multiple of the pattern's and not 0.
void repeat(std::string_view pattern, std::span<std::byte> bytes);

class host_segment;

/// Some bytes, as one worker knows them.
struct shared_bytes {
  std::shared_ptr<host_segment> segment;
  v1::SegmentRef place;
};

/// Empty unless the bytes are all in one of this process's segments, and that can be shared with the worker.
std::optional<shared_bytes> find_shared(const std::shared_ptr<link>& through, std::span<const std::byte> bytes);

/// A range of a segment, with its pages reserved. Small blocks share segments. Any thread, without the runtime's mutex.
class host_block {
 public:
  /// `alignment` is a power of two, at most a page.
  static common::result<std::unique_ptr<host_block>> allocate(std::size_t size, std::size_t alignment);
  host_block(const host_block&) = delete;
  host_block& operator=(const host_block&) = delete;
  /// No worker may still be using it.
  ~host_block();

  [[nodiscard]] std::byte* data() const { return m_data; }
  /// Fills in the segment and the offset, first sharing the segment with that worker if need be.
  common::result<> locate(const std::shared_ptr<link>& through, v1::CreateBufferRequest& request) const;

 private:
  host_block(std::shared_ptr<host_segment> segment, byte_range range, std::size_t alignment);

  std::shared_ptr<host_segment> m_segment;
  byte_range m_range;
  std::byte* m_data;
};

}  // namespace clmux::detail
