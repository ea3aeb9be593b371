#pragma once

#include <map>

#include "server/supervisor/event_loop.hpp"
#include "server/supervisor/workers/exit_report.hpp"
#include "server/supervisor/workers/tenancy.hpp"

namespace clmux::supervisor {

/// Each isolation domain's suspects: the programs that were running when one of its workers crashed. A suspect is
/// cleared once it has had no part in a crash for a while. It belongs to the loop's thread.
class suspects {
 public:
  /// `on_cleared` runs when time alone has changed an answer.
  suspects(event_loop& loop, task on_cleared) : m_loop{loop}, m_on_cleared{std::move(on_cleared)} {}

  /// Suspects the crash's programs for `first_term`, or longer if they have been suspects lately. Returns whether any
  /// was not a suspect just before.
  bool accuse(const tenancy& where, const exit_report& crash, std::chrono::milliseconds first_term);

  [[nodiscard]] std::vector<server::program_hash> in(const tenancy& where) const;
  /// Why a process that runs it is kept apart, as a clause. Empty if it is no suspect.
  [[nodiscard]] std::string case_against(const tenancy& where, server::program_hash program) const;

 private:
  struct record {
    unsigned crashes = 0;
    pid_t latest_worker = 0;
    /// Empty once it has been cleared.
    std::string reason;
    /// Until it is cleared, and then until it is forgotten.
    watch timer;
  };

  void clear(const tenancy& home, server::program_hash program);

  event_loop& m_loop;
  task m_on_cleared;
  std::map<tenancy, std::map<server::program_hash, record>> m_records;
};

}  // namespace clmux::supervisor
