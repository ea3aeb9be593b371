#pragma once

#include <atomic>
#include <deque>
#include <memory>

#include "client/core/memory/residency.hpp"
#include "client/session/session.hpp"

namespace clmux::detail {

/// A session, and the graph's account of it. One that has ended is never used again: a new link takes its place.
struct link {
  std::unique_ptr<session> remote;
  std::atomic<bool> has_ended = false;

  // Guarded by the runtime's mutex. The first three do not change once it has ended.

  common::failure ended_by;
  /// A worker that lives on has ended it, so that its kernels may still be running on the segments.
  bool was_expelled = false;
  /// What its last worker saved, if no other took over. Downloads are served from it.
  std::shared_ptr<const handover> saved_state;
  /// Its session is between workers: no node is sent, and none is planned for.
  bool is_paused = false;
  /// Where its kernels find a buffer's bytes. A device's memory that a crash has emptied is a new place.
  place memory = place::segment;
  /// Nodes sent whose completions have not been read.
  std::uint32_t outstanding = 0;
  /// Sendable nodes for which the window has no room: those with no unfinished predecessor, and the rest. Either may
  /// still name a node that has since been sent or has failed.
  std::deque<common::node_id> free_backlog;
  std::deque<common::node_id> chained_backlog;
  /// The leases that the program holds.
  std::size_t leases = 0;
  /// Threads that are waiting on the carrier's wake word, and will reap.
  std::size_t watchers = 0;
  /// Whether outstanding nodes keep alive what the program has dropped.
  bool holds_garbage = false;

  [[nodiscard]] const v1::Device& device() const { return remote->device(); }
  [[nodiscard]] bool has_saved(common::buffer_id buffer) const { return saved_state && saved_state->offset_of(buffer); }
};

}  // namespace clmux::detail
