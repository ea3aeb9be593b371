#pragma once

#include <map>
#include <memory>

#include "server/supervisor/workers/worker.hpp"

namespace clmux::supervisor {

/// Holds descriptors of the slabs of sessions' device memory, so that the memory survives the worker. When the worker
/// has gone, a slab is an **orphan**. It is charged to its user until its process claims it in another worker, attaches
/// without claiming it, or exits. It belongs to the loop's thread.
class kept_slabs {
 public:
  kept_slabs(event_loop& loop, ledgers& memory) : m_loop{loop}, m_memory{memory} {}

  /// `file` is empty if there was no room for it.
  void keep(const limit_holder& owner, const internal::Slab& slab, common::descriptor file);
  /// Gives the session the owner's orphan that has that byte.
  worker::reply reclaim(const limit_holder& owner, common::session_id session, std::uint64_t inside);
  void release(common::session_id session, std::uint64_t name);
  [[nodiscard]] bool has_slabs(common::session_id session) const { return m_in_use.contains(session); }
  void release_session(common::session_id session) { m_in_use.erase(session); }

  /// For a session whose worker has gone, and whose process has not.
  void orphan(common::session_id session, const limit_holder& owner);
  void release_orphans(const limit_holder& owner);

 private:
  struct held_slab {
    std::uint64_t size = 0;
    std::shared_ptr<const common::descriptor> file;
  };
  /// By their names.
  using slab_map = std::map<std::uint64_t, held_slab>;

  /// Frees the orphans of processes that have exited, for as long as there are any.
  void review();
  void charge();

  event_loop& m_loop;
  ledgers& m_memory;
  std::map<common::session_id, slab_map> m_in_use;
  std::map<limit_holder, slab_map> m_orphans;
  /// Slabs are larger than their buffers. So while a user's buffers are being charged again, its orphans are not.
  std::map<uid_t, common::clock::time_point> m_uncharged_until;
  std::map<uid_t, std::unique_ptr<ledger_line>> m_lines;
  watch m_review;
};

}  // namespace clmux::supervisor
