#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "common/base/ids.hpp"
#include "common/protocol/scheduler.hpp"

namespace clmux::detail {

struct node;

enum class node_status : std::uint8_t { waiting, running, ended };

/// The part of a node that events keep after the node has ended. It keeps no other node alive, and destroying it runs
/// no code of the user's. The graph writes it. Any thread may read `start_ns` once `status` is `running`, and the rest
/// once `status` is `ended`.
struct node_state {
  common::node_id id{};
  std::atomic<node_status> status = node_status::waiting;
  /// The node, from when it is added until it ends. Use it only under the graph's mutex.
  node* unfinished = nullptr;
  common::failure failure;
  std::uint64_t start_ns = 0;
  std::uint64_t end_ns = 0;
  bool estimated = false;
  /// The node failed without changing its memory: the driver refused its launch, or an earlier launch that it needed.
  bool changed_nothing = false;

  [[nodiscard]] bool has_ended() const { return status.load(std::memory_order_acquire) == node_status::ended; }
  [[nodiscard]] bool has_failed() const { return has_ended() && failure; }
  [[nodiscard]] bool has_spoilt_memory() const { return has_failed() && !changed_nothing; }
  [[nodiscard]] bool has_succeeded() const { return has_ended() && !failure; }
};

using node_ref = std::shared_ptr<const node_state>;
using node_list = common::pooled_vector<node_ref>;

/// Ended nodes are swept out only when the list is full, and it then gets room for as many again, so that the cost for
/// each is constant.
inline void add_unfinished(node_list& nodes, const node_ref& added) {
  if (nodes.size() == nodes.capacity()) {
    std::erase_if(nodes, [](const node_ref& earlier) { return earlier->has_ended(); });
    nodes.reserve(2 * nodes.size() + 2);
  }
  nodes.push_back(added);
}

struct dependency {
  node_ref on;
  /// If not, it only orders.
  bool passes_failure = false;
};

struct dependency_list : common::pooled_vector<dependency> {
  /// Leaves out a node that is null, or that can no longer hold anything back or make it fail.
  void add(const node_ref& on, bool passes_failure) {
    if (on && (!on->has_ended() || (passes_failure && on->failure))) push_back({on, passes_failure});
  }
};

struct byte_range {
  std::size_t offset = 0;
  std::size_t size = 0;

  [[nodiscard]] std::size_t end() const { return offset + size; }
  bool operator==(const byte_range&) const = default;
};

/// What a node does with a range of bytes.
enum class use_kind : std::uint8_t {
  read,
  /// Writes, and needs the old contents.
  modify,
  overwrite,
  /// These take their place in the order as a reader or a writer would, and touch nothing.
  order_as_reader,
  order_as_writer,
};

constexpr bool needs_contents(use_kind kind) { return kind == use_kind::read || kind == use_kind::modify; }
constexpr bool changes_contents(use_kind kind) { return kind == use_kind::modify || kind == use_kind::overwrite; }

}  // namespace clmux::detail
