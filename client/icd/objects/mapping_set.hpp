#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "client/core/memory/fork_copy.hpp"
#include "client/icd/commands/area.hpp"

namespace clmux::icd {

/// A region that the program has mapped. Its origin is in bytes, rows and slices.
struct mapped_region {
  std::byte* pointer = nullptr;
  triple origin{};
  extent size;
  /// Of the memory at `pointer`.
  std::size_t row_pitch = 0;
  std::size_t slice_pitch = 0;
  bool is_written = false;
};

/// One memory object's open mappings. Any thread.
class mapping_set {
 public:
  /// False, and nothing is added, if it is for writing and overlaps another that is.
  [[nodiscard]] bool add(const mapped_region& region, bool is_in_segment);
  /// Empty if nothing is mapped there. Of several, it is the latest.
  std::optional<mapped_region> take(const void* pointer);
  [[nodiscard]] std::size_t size() const;

 private:
  struct open_region {
    open_region(const mapped_region& opened, std::span<std::byte> shared) : region{opened}, for_children{shared} {}

    mapped_region region;
    detail::copied_to_children for_children;
  };

  mutable std::mutex m_mutex;
  std::multimap<const void*, open_region> m_regions;
  /// The rows that are mapped for writing, from each one's end to its start.
  std::map<const std::byte*, const std::byte*> m_written;
};

}  // namespace clmux::icd
