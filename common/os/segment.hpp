#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include <boost/interprocess/mapped_region.hpp>

#include "common/os/descriptor.hpp"

namespace clmux::common {

/// A memfd of this size with its pages reserved and its size sealed, so that no access to a mapping of it can fault.
result<descriptor> create_segment(std::size_t size);

/// The same with no pages yet. Whoever touches a page first is charged for it, so reserve a range before sharing its
/// use.
result<descriptor> create_sparse_segment(std::size_t size);
result<> reserve_pages(const descriptor& segment, std::size_t offset, std::size_t size);
/// Gives whole pages back to the system.
void discard_pages(const descriptor& segment, std::size_t offset, std::size_t size);

/// A segment of exactly these bytes, of which there are some.
result<descriptor> segment_holding(std::string_view bytes);

/// The same, and sealed against writing too.
result<descriptor> frozen_segment_holding(std::string_view bytes);

/// The whole of a segment, mapped. A forked child inherits it only if it is frozen.
class mapping {
 public:
  /// Refuses a descriptor whose size is not sealed, since its owner could shrink it under the mapping.
  static result<mapping> open(const descriptor& segment);
  /// The same at that address, if `gap` bytes on each side are free too. Fails with `memory_allocation` if not.
  static result<mapping> open_at(const descriptor& segment, std::uintptr_t address, std::size_t gap);
  /// For reading alone. Refuses a descriptor through which the bytes could change.
  static result<mapping> open_frozen(const descriptor& segment);

  [[nodiscard]] std::span<std::byte> bytes() const {
    return {static_cast<std::byte*>(m_region.get_address()), m_region.get_size()};
  }

 private:
  static result<mapping> map(const descriptor& segment, boost::interprocess::mode_t mode, void* address = nullptr);
  explicit mapping(boost::interprocess::mapped_region region) : m_region{std::move(region)} {}

  boost::interprocess::mapped_region m_region;
};

}  // namespace clmux::common
