#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "client/core/memory/fork_copy.hpp"
#include "client/core/memory/storage.hpp"

namespace clmux::detail {

/// The live allocations that a program names by pointers, each with what its front end knows of it. Any thread.
template <typename Traits>
class allocation_map {
 public:
  struct pointer {
    std::shared_ptr<storage> allocation;
    std::size_t offset = 0;
    Traits traits;
  };

  /// The allocation must already have its host data. With `host_may_touch`, a forked child gets a copy of it.
  void add(std::shared_ptr<storage> allocation, const Traits& traits, bool host_may_touch) {
    const std::span bytes{allocation->known_host_data(), host_may_touch ? allocation->size() : 0};
    const std::lock_guard lock{m_mutex};
    m_by_address.try_emplace(reinterpret_cast<std::uintptr_t>(bytes.data()), pointer{std::move(allocation), 0, traits},
                             bytes);
  }

  /// Empty unless the address lies within an allocation.
  [[nodiscard]] std::optional<pointer> find(const void* inside) const {
    const auto address = reinterpret_cast<std::uintptr_t>(inside);
    const std::lock_guard lock{m_mutex};
    const auto after = m_by_address.upper_bound(address);
    if (after == m_by_address.begin()) return std::nullopt;
    const auto& [start, found] = *std::prev(after);
    if (address - start >= found.start.allocation->size()) return std::nullopt;
    return pointer{found.start.allocation, address - start, found.start.traits};
  }

  /// As `find`, but the address may also be just past an allocation, as the end of a range is.
  [[nodiscard]] std::optional<pointer> find_up_to_end(const void* address) const {
    std::optional<pointer> found = find(address);
    if (found) return found;
    found = find(static_cast<const std::byte*>(address) - 1);
    if (found) ++found->offset;
    return found;
  }

  /// Removes and returns the allocation that starts there. Empty if none does.
  std::optional<pointer> take(const void* start) {
    std::unique_lock lock{m_mutex};
    const auto taken = m_by_address.extract(reinterpret_cast<std::uintptr_t>(start));
    lock.unlock();
    if (!taken) return std::nullopt;
    return taken.mapped().start;
  }

 private:
  struct entry {
    entry(pointer first, std::span<std::byte> shown) : start{std::move(first)}, for_children{shown} {}

    pointer start;
    copied_to_children for_children;
  };

  mutable std::mutex m_mutex;
  std::map<std::uintptr_t, entry> m_by_address;
};

}  // namespace clmux::detail
