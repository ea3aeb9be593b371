#pragma once

#include <deque>

#include "server/worker/scheduler/session_state.hpp"

namespace clmux::server {

/// The replays that can give more pieces now. They take turns.
class replay_queue {
 public:
  struct entry {
    session_state* owner;
    job_state* whole;
  };

  /// Does nothing unless the replay has a piece to give, and room for it.
  void offer(session_state& owner, job_state& whole);
  /// Takes out the session's replays, or only those that have not begun.
  void remove(const session_state& owner, bool only_unbegun);
  void remove(job_state& whole);

  [[nodiscard]] bool is_empty() const { return m_entries.empty(); }
  [[nodiscard]] entry front() const { return m_entries.front(); }
  /// The front one's next piece, whose edges replace `edges`. Empty if it can give no more, and has left the queue.
  [[nodiscard]] std::optional<job> unfold(std::vector<job_edge>& edges);
  void rotate();

 private:
  std::deque<entry> m_entries;
};

}  // namespace clmux::server
