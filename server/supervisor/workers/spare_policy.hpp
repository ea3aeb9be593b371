#pragma once

#include <map>

#include "server/supervisor/event_loop.hpp"
#include "server/supervisor/workers/tenancy.hpp"

namespace clmux::supervisor {

/// Remembers what decides when an isolation domain has a spare worker. It belongs to the loop's thread.
class spare_policy {
 public:
  /// `on_change` runs when time alone has changed an answer.
  spare_policy(event_loop& loop, task on_change) : m_loop{loop}, m_on_change{std::move(on_change)} {}

  void note_crash(const tenancy& where) {
    constexpr std::chrono::minutes calm_time{5};
    keep(m_troubled, where.home(), calm_time);
    note_recovery(where);
  }
  /// A worker that starts takes cores and the driver's locks, so the next spare waits for the clients to settle.
  void note_recovery(const tenancy& where) { keep(m_recovering, where.home(), std::chrono::milliseconds{500}); }
  /// For a domain whose workers have been told to go.
  void forget(const tenancy& where) { m_troubled.erase(where.home()); }

  /// By their `home`: the domains that have had a crash lately.
  [[nodiscard]] const std::map<tenancy, watch>& troubled() const { return m_troubled; }
  [[nodiscard]] bool is_recovering(const tenancy& home) const { return m_recovering.contains(home); }

 private:
  void keep(std::map<tenancy, watch>& among, const tenancy& home, std::chrono::milliseconds time) {
    among[home] = m_loop.after(time, [this, &among, home] {
      among.erase(home);
      m_on_change();
    });
  }

  event_loop& m_loop;
  task m_on_change;
  std::map<tenancy, watch> m_troubled;
  std::map<tenancy, watch> m_recovering;
};

}  // namespace clmux::supervisor
