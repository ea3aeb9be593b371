#pragma once

#include <functional>

#include "client/core/memory/range_map.hpp"

namespace clmux::detail {

/// The latest users of each byte of a buffer, in the order of submission: where accessors' edges come from.
/// Failure passes from a writer to those that need its bytes; every other edge only orders.
class access_history {
 public:
  /// Adds a node with no work that follows all of these. Many nodes can then follow many others with a linear number of
  /// edges.
  using joiner = std::function<node_ref(const dependency_list&)>;

  explicit access_history(std::size_t size = std::numeric_limits<std::size_t>::max()) : m_pieces{size} {}

  /// Adds what such a use must follow. Collect for all of a node's uses before recording any. `join` may be empty.
  void collect(byte_range range, use_kind kind, dependency_list& into, const joiner& join = {});
  void record(byte_range range, use_kind kind, const node_ref& user);

 private:
  struct users {
    node_ref writer;
    /// A later node that ordered itself as a writer, and left the contents alone.
    node_ref barrier;
    /// The nodes that have read the bytes since the writer and the barrier.
    node_list readers;

    void tidy();
    bool operator==(const users&) const = default;
  };

  /// The reads of one range since its last writer. They are not yet recorded in each piece of the range, since there
  /// may be many pieces.
  struct recent_reads {
    byte_range range;
    node_list readers;
    /// Unless null, one node that stands for all the nodes that these reads must follow.
    node_ref writers;
  };

  /// The newest is last.
  recent_reads& reads_of(byte_range range, const joiner& join);
  void flush_oldest(const joiner& join);

  range_map<users> m_pieces;
  common::pooled_vector<recent_reads> m_recent;
};

}  // namespace clmux::detail
