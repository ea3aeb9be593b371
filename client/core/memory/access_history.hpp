#pragma once

#include <memory>

#include "client/core/graph/node_state.hpp"

namespace clmux::detail {

/// The latest users of each byte of a buffer, in the order of submission: where accessors' edges come from.
/// Failure passes from a writer to those that need its bytes; every other edge only orders.
class access_history {
 public:
  access_history();
  ~access_history();

  /// Adds what such a use must follow. Collect for all of a node's uses before recording any.
  void collect(byte_range range, use_kind kind, dependency_list& into);
  void record(byte_range range, use_kind kind, const node_ref& user);

 private:
  struct pieces;
  std::unique_ptr<pieces> m_pieces;
};

}  // namespace clmux::detail
