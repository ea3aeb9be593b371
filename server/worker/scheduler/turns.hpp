#pragma once

#include <optional>
#include <vector>

#include "server/worker/scheduler/lane_set.hpp"

namespace clmux::server {

/// The jobs that are free to start, and whose turn it is: an idle lane goes to the session of the highest priority,
/// and among those to the one that has had least of its share.
class turns {
 public:
  using time_point = common::clock::time_point;

  struct turn {
    session_state* owner = nullptr;
    job_state* node = nullptr;
    /// Null if the job must fail, as it was submitted under a lease that cannot serve it.
    lane_state* lane = nullptr;
  };

  turns(lane_set& lanes, const admission& rules, fair_shares& shares)
      : m_lanes{&lanes}, m_admission{&rules}, m_shares{&shares} {}

  void add(session_state& owner, job_state& node, time_point now);
  /// Takes out the jobs that a freeze holds back.
  void remove_frozen(session_state& owner);
  void remove(session_state& owner);

  /// Replaces `into` with what `admission::review` wants.
  void list_kernels(std::vector<ready_kernel>& into) const;
  /// Starts a round. Its turns are then taken one by one, each acted on before the next.
  void begin_round();
  [[nodiscard]] std::optional<turn> next();

  [[nodiscard]] bool is_empty() const { return m_waiting.empty(); }
  /// Whether the last round left a kernel waiting for its session's share, which grows with time alone.
  [[nodiscard]] bool is_holding_back() const { return m_holding_back; }
  /// Whether it left a job waiting for want of a lane. Then none should join a busy one, so that the lanes drain.
  [[nodiscard]] bool wants_lanes() const { return m_wants_lanes; }

 private:
  [[nodiscard]] std::optional<turn> take_turn(session_state& owner);

  lane_set* m_lanes;
  const admission* m_admission;
  fair_shares* m_shares;
  /// Sessions with ready jobs, in the order of their turns.
  std::vector<session_state*> m_waiting;
  /// The one that has just had its turn, whose standing has changed.
  session_state* m_served = nullptr;
  bool m_holding_back = false;
  bool m_wants_lanes = false;
};

}  // namespace clmux::server
