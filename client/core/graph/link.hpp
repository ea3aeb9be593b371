#pragma once

#include <atomic>
#include <memory>

#include "client/core/graph/graph_mutex.hpp"
#include "client/core/graph/send_window.hpp"
#include "client/core/memory/spare_buffers.hpp"
#include "client/session/session.hpp"

namespace clmux::detail {

/// A **link** is a session together with what the graph knows about it. A link that has ended is never used again: a
/// new one takes its place.
struct link {
  link(std::unique_ptr<session> attached, graph_mutex& guard) : remote{std::move(attached)}, mutex{guard} {}

  [[nodiscard]] const v1::Device& device() const { return remote->device(); }
  /// Sends an entry that is not a node, unless the link has ended. Any thread, with or without the mutex.
  void send(v1::Entry& entry) {
    mutex.run_locked([&] {
      if (has_ended) return;
      remote->send(entry);
      if (!is_paused) entries().publish();
    });
  }

  /// Under the mutex. The device's memory has been emptied, and is `fresh` from now on.
  void lose_memory(place fresh) {
    memory = fresh;
    epoch = next_serial();
  }
  static std::uint64_t next_serial() {
    static std::atomic<std::uint64_t> latest;
    return ++latest;
  }

  const std::unique_ptr<session> remote;
  graph_mutex& mutex;
  /// Tells this link from an earlier one at the same address. Never 0.
  const std::uint64_t serial = next_serial();
  /// Unique as `serial` is, but it changes whenever `memory` does.
  std::atomic<std::uint64_t> epoch = serial;
  std::atomic<bool> has_ended = false;
  staging_ring staging;

  // Guarded by the mutex. The first three do not change once it has ended.

  common::failure ended_by;
  /// The worker ended the session but is still alive, so the session's kernels may still be writing to the segments.
  bool was_expelled = false;
  /// What its last worker saved, if no other took over. Downloads are served from it.
  std::shared_ptr<const handover> saved_state;
  /// Its session is between workers: no node is sent, and none is planned for.
  bool is_paused = false;
  /// Where its kernels find a buffer's bytes. A device's memory that a crash has emptied is a new place.
  place memory = place::segment;
  send_window window{*remote};
  spare_buffers spares{*remote};
  /// The leases that the program holds.
  std::size_t leases = 0;
  /// How many threads are waiting on the carrier's wake word. They will read the completions when they wake.
  std::size_t watchers = 0;

  /// Unless it is paused or has ended.
  [[nodiscard]] carrier& entries() const { return remote->current()->entries(); }
  [[nodiscard]] bool has_saved(common::buffer_id buffer) const { return saved_state && saved_state->offset_of(buffer); }
};

}  // namespace clmux::detail
