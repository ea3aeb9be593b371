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

/// Commands that have been validated once, to run many times.
struct recorded_graph {
  struct step {
    command work;
    /// The positions of earlier steps.
    std::vector<std::uint32_t> needs;
    std::string name;
  };

  std::vector<step> steps;
  /// All that the steps use, once each.
  std::vector<std::shared_ptr<device_buffer>> buffers;
};

/// One run of a recorded graph, whose steps become the engine's jobs a few at a time, as **pieces**.
class replay {
 public:
  struct update {
    std::size_t step = 0;
    std::size_t argument = 0;
    std::string bytes;
  };

  struct piece {
    common::node_id id{};
    command work;
    std::string name;
  };

  /// `updates` fit their steps, and are in their order. The pieces' ids count from `first_id`.
  replay(std::shared_ptr<const recorded_graph> graph, std::vector<update> updates, common::node_id first_id)
      : m_graph{std::move(graph)}, m_updates{std::move(updates)}, m_first_id{first_id} {}

  [[nodiscard]] bool has_begun() const { return m_next != 0; }
  /// Whether there is another piece, and room for it. After a failure there is none.
  [[nodiscard]] bool can_unfold() const {
    return m_next != m_graph->steps.size() && m_unfinished < lane_depth && m_outcome == v1::OUTCOME_SUCCEEDED;
  }
  /// Replaces `edges` with the piece's own.
  piece unfold(std::vector<job_edge>& edges);
  void piece_ended(v1::Outcome outcome, const command_end& end);
  [[nodiscard]] bool has_ended() const { return m_unfinished == 0 && !can_unfold(); }

  /// Those of the first piece that failed, with the times of all.
  [[nodiscard]] v1::Outcome outcome() const { return m_outcome; }
  [[nodiscard]] const command_end& end() const { return m_end; }

 private:
  std::shared_ptr<const recorded_graph> m_graph;
  std::vector<update> m_updates;
  common::node_id m_first_id;
  std::size_t m_next = 0;
  std::size_t m_next_update = 0;
  std::size_t m_unfinished = 0;
  v1::Outcome m_outcome = v1::OUTCOME_SUCCEEDED;
  command_end m_end{.start_ns = std::numeric_limits<std::uint64_t>::max(), .estimated = false};
};

}  // namespace clmux::server
