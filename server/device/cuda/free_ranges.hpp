#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <set>

#include "server/device/cuda/api.hpp"

namespace clmux::server::cuda {

/// Addresses that are not in use. Ranges that touch are one.
class free_ranges {
 public:
  /// The start of the smallest range with so many bytes, and of the lowest among equals.
  [[nodiscard]] std::optional<address> best_fit(std::size_t size) const {
    const auto found = m_by_size.lower_bound({size, 0});
    return found != m_by_size.end() ? std::optional{found->second} : std::nullopt;
  }

  [[nodiscard]] bool has(address start, std::size_t size) const {
    const auto after = m_sizes.upper_bound(start);
    return after != m_sizes.begin() && start + size <= std::prev(after)->first + std::prev(after)->second;
  }

  /// Of addresses that it `has`.
  void take(address start, std::size_t size) {
    const address first = std::prev(m_sizes.upper_bound(start))->first;
    const address end = first + remove(first);
    if (first != start) insert(first, start - first);
    if (end != start + size) insert(start + size, end - start - size);
  }

  void add(address start, std::size_t size) {
    if (m_sizes.contains(start + size)) size += remove(start + size);
    if (const auto after = m_sizes.lower_bound(start); after != m_sizes.begin()) {
      if (const auto [earlier, its_size] = *std::prev(after); earlier + its_size == start) {
        size += remove(earlier);
        start = earlier;
      }
    }
    insert(start, size);
  }

 private:
  void insert(address start, std::size_t size) {
    m_sizes.emplace(start, size);
    m_by_size.emplace(size, start);
  }
  std::size_t remove(address start) {
    const std::size_t size = m_sizes.extract(start).mapped();
    m_by_size.erase({size, start});
    return size;
  }

  std::map<address, std::size_t> m_sizes;
  std::set<std::pair<std::size_t, address>> m_by_size;
};

}  // namespace clmux::server::cuda
