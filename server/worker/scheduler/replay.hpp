#pragma once

#include <optional>

#include "clmux/v1/submission.pb.h"
#include "server/device/lane.hpp"

namespace clmux::server {

struct job_edge {
  common::node_id from{};
  /// If not, the edge only orders.
  bool passes_failure = false;
};

/// One run of a recorded graph, whose steps become the engine's jobs a few at a time, as **pieces**.
class replay {
 public:
  struct piece {
    common::node_id id{};
    command work;
    std::string name;
  };

  /// The pieces' ids count from `first_id`.
  replay(replay_command whole, common::node_id first_id) : m_whole{std::move(whole)}, m_first_id{first_id} {}
  replay(const replay&) = delete;
  replay& operator=(const replay&) = delete;

  [[nodiscard]] const recorded_graph& graph() const { return *m_whole.graph; }

  [[nodiscard]] bool has_begun() const { return m_next != 0; }
  /// Whether there is another piece, and room for it. After a failure there is none.
  [[nodiscard]] bool can_unfold() const {
    return m_next != graph().steps.size() && m_unfinished < lane_depth && m_outcome == v1::OUTCOME_SUCCEEDED;
  }
  /// Replaces `edges` with the piece's own.
  piece unfold(std::vector<job_edge>& edges);
  void piece_ended(v1::Outcome outcome, const command_end& end);
  [[nodiscard]] bool has_ended() const { return m_unfinished == 0 && !can_unfold(); }

  /// Those of the first piece that failed, with the times of all.
  [[nodiscard]] v1::Outcome outcome() const { return m_outcome; }
  [[nodiscard]] const command_end& end() const { return m_end; }

 private:
  replay_command m_whole;
  std::span<const replay_update> m_updates_left = m_whole.updates;
  common::node_id m_first_id;
  std::size_t m_next = 0;
  std::size_t m_unfinished = 0;
  v1::Outcome m_outcome = v1::OUTCOME_SUCCEEDED;
  command_end m_end{.start_ns = std::numeric_limits<std::uint64_t>::max(), .estimated = false};
};

}  // namespace clmux::server
