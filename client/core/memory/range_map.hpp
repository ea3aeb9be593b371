#pragma once

#include <boost/icl/split_interval_map.hpp>

#include "client/core/graph/node_state.hpp"

namespace clmux::detail {

/// A value for each byte, held by pieces. A byte that has never been touched has `Value{}`. Ranges are not empty.
template <typename Value>
class range_map {
 public:
  /// Calls `visit(piece, value)` for pieces that cover the range exactly, in order. It may change the values.
  template <typename Visit>
  void for_each(byte_range range, Visit visit) {
    if (Value* whole = exactly(range)) return visit(range, *whole);
    m_pieces.add({interval_of(range), Value{}});
    for (auto [piece, last] = m_pieces.equal_range(interval_of(range)); piece != last; ++piece) {
      visit(byte_range{piece->first.lower(), piece->first.upper() - piece->first.lower()}, piece->second);
    }
  }

  /// Makes the range one piece.
  void assign(byte_range range, Value value) {
    if (Value* whole = exactly(range)) {
      *whole = std::move(value);
    } else {
      m_pieces.set({interval_of(range), std::move(value)});
    }
  }

 private:
  using interval = boost::icl::right_open_interval<std::size_t>;

  /// Adding a range then only splits the pieces at its ends, and fills its gaps.
  template <typename T>
  struct keep_old : boost::icl::identity_based_inplace_combine<T> {
    void operator()(T& /*old*/, const T& /*added*/) const {}
  };

  static interval interval_of(byte_range range) { return {range.offset, range.end()}; }

  /// The usual case: the same range as last time.
  Value* exactly(byte_range range) {
    const auto found = m_pieces.lower_bound(interval_of(range));
    return found != m_pieces.end() && found->first == interval_of(range) ? &found->second : nullptr;
  }

  boost::icl::split_interval_map<std::size_t, Value, boost::icl::partial_enricher, std::less, keep_old,
                                 boost::icl::inter_section, interval>
      m_pieces;
};

}  // namespace clmux::detail
