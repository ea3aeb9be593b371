#pragma once

#include <algorithm>
#include <vector>

#include "server/supervisor/config/limit_policy.hpp"

namespace clmux::supervisor {

inline common::error ended_for_good() {
  return {common::error_code::device_lost, "this process's session was ended with `clmuxctl end`"};
}

/// The living clients that have lost a worker and do not yet have the next, so that they can still be ended.
class displaced_clients {
 public:
  struct displaced_client {
    /// Complete.
    limit_holder who;
    /// It is refused for as long as it lives.
    bool is_ended = false;
  };

  void add(const std::vector<limit_holder>& displaced) {
    std::erase_if(m_all, [](const displaced_client& each) { return each.who.process->has_exited(); });
    for (const limit_holder& each : displaced) {
      // Without its start time, a process could not be recognised when it returns, or seen to exit.
      if (each.process->started) m_all.push_back({each});
    }
  }

  /// For one that may be about to lose its worker.
  void add_ended(const limit_holder& who) {
    if (who.process->started) m_all.push_back({who, true});
  }

  [[nodiscard]] bool is_ended(const limit_holder& who) const {
    return std::any_of(m_all.begin(), m_all.end(),
                       [&](const displaced_client& each) { return each.is_ended && each.who == who; });
  }

  void note_return(const limit_holder& who) {
    std::erase_if(m_all, [&](const displaced_client& each) { return each.who == who; });
  }

  /// Those that have not exited or been ended, and that `is_chosen` picks.
  template <typename Choice>
  std::vector<displaced_client*> find(Choice is_chosen) {
    std::vector<displaced_client*> found;
    for (displaced_client& each : m_all) {
      if (!each.is_ended && is_chosen(each.who) && !each.who.process->has_exited()) found.push_back(&each);
    }
    return found;
  }

 private:
  std::vector<displaced_client> m_all;
};

}  // namespace clmux::supervisor
