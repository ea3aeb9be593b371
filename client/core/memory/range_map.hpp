#pragma once

#include <algorithm>
#include <limits>
#include <map>

#include "client/core/graph/node_state.hpp"

namespace clmux::detail {

/// A value for each byte, held by pieces. Neighbouring pieces merge again when they are seen to be equal, after a call
/// of `tidy()` if the value has one. A byte that has never been touched has `Value{}`. Ranges are not empty.
template <typename Value>
class range_map {
 public:
  explicit range_map(std::size_t size = std::numeric_limits<std::size_t>::max()) : m_size{size} {
    m_only = &m_pieces[0];
  }
  range_map(const range_map&) = delete;
  range_map& operator=(const range_map&) = delete;

  /// The value of all bytes, if they have the same.
  [[nodiscard]] Value* only() { return m_pieces.size() == 1 ? m_only : nullptr; }
  [[nodiscard]] bool is_all(byte_range range) const { return range.size == m_size; }

  /// Calls `visit(piece, value)` for pieces that cover the range exactly, in order.
  template <typename Visit>
  void read(byte_range range, Visit visit) {
    if (Value* whole = only()) return visit(range, std::as_const(tidied(*whole)));
    for (auto piece = merge(range); piece != m_pieces.end() && piece->first < range.end(); ++piece) {
      const std::size_t start = std::max(piece->first, range.offset);
      visit(byte_range{start, std::min(end_of(piece), range.end()) - start}, std::as_const(piece->second));
    }
  }

  /// The same, and it may change the values.
  template <typename Visit>
  void update(byte_range range, Visit visit) {
    if (only() != nullptr && is_all(range)) return visit(range, *m_only);
    const auto end = split_at(range.end());
    for (auto piece = split_at(range.offset); piece != end; ++piece)
      visit(byte_range{piece->first, end_of(piece) - piece->first}, piece->second);
    merge(range);
  }

  void assign(byte_range range, Value value) {
    const auto end = split_at(range.end());
    const auto first = split_at(range.offset);
    first->second = std::move(value);
    m_pieces.erase(std::next(first), end);
  }

 private:
  using pieces = std::map<std::size_t, Value, std::less<>, common::pooled<std::pair<const std::size_t, Value>>>;
  using iterator = typename pieces::iterator;

  static Value& tidied(Value& value) {
    if constexpr (requires { value.tidy(); }) value.tidy();
    return value;
  }

  iterator holding(std::size_t offset) { return std::prev(m_pieces.upper_bound(offset)); }

  std::size_t end_of(iterator piece) { return ++piece != m_pieces.end() ? piece->first : m_size; }

  /// Returns the piece that now starts there.
  iterator split_at(std::size_t offset) {
    if (offset >= m_size) return m_pieces.end();
    const auto piece = holding(offset);
    return piece->first == offset ? piece : m_pieces.emplace_hint(std::next(piece), offset, tidied(piece->second));
  }

  /// Within the range and at its edges. Returns the piece that holds its first byte.
  iterator merge(byte_range range) {
    auto piece = holding(range.offset == 0 ? 0 : range.offset - 1);
    tidied(piece->second);
    for (auto next = std::next(piece); next != m_pieces.end() && next->first <= range.end(); next = std::next(piece)) {
      if (tidied(next->second) == piece->second) {
        m_pieces.erase(next);
      } else {
        piece = next;
      }
    }
    return holding(range.offset);
  }

  std::size_t m_size;
  /// By their first bytes. They cover all, and the first is never erased.
  pieces m_pieces;
  Value* m_only = nullptr;
};

}  // namespace clmux::detail
