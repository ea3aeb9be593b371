#pragma once

#include "server/supervisor/workers/domain.hpp"

namespace clmux::supervisor {

/// The sessions that are moving to another worker of their domain, and the processes that have. A move keeps its place
/// at the destination, and its published names, until its client has settled there or has exited. It belongs to the
/// loop's thread.
class moves {
 public:
  moves(domain_commons& commons, std::map<domain_key, domain>& domains) : m_commons{commons}, m_domains{domains} {}

  /// The mover's worker is answered once `destination` has a worker, or cannot have one.
  void begin(const domain& source, const internal::Request& request, domain& destination, std::string reason);
  /// Sends the later sessions of a process that has none to that worker.
  void place(const limit_holder& who, const domain_key& home, std::string reason);
  /// Sends them to the shared worker again, though on the same back end.
  void end_separation(const limit_holder& who);
  /// The session has been handed over.
  void note_departure(common::session_id mover);
  /// The session stays where it is.
  void cancel(common::session_id mover);
  /// The session is being ended, and must not escape by moving.
  void forbid(common::session_id mover);
  /// The user can never attach again, so no place is kept for its processes.
  void abandon(uid_t user);

  /// Changes `key` to where the client belongs, and says so in its `moved_because`, if it has moved or is moving.
  void route(client& newcomer, domain_key& key);
  /// For a client that has been routed and admitted, and has been given to its domain.
  void note_arrival(const limit_holder& who, common::session_id successor);
  /// The session has claimed that name itself, so it need not be kept for it.
  void note_claim(common::session_id successor, const std::string& name);
  [[nodiscard]] bool is_moving(const peer& caller) const;

  /// Acts on whatever has changed.
  void review();

 private:
  struct move {
    limit_holder who;
    std::string process_name;
    std::string reason;
    domain_key from;
    pid_t source = 0;
    domain_key to;
    /// Its worker's, until that has been answered.
    std::optional<std::uint64_t> request;
    /// When it was handed over.
    std::optional<common::clock::time_point> departed;
    /// Its session at the destination.
    std::optional<common::session_id> successor;
    bool is_abandoned = false;
  };

  /// Where a process belongs from its arrival on.
  struct placement {
    domain_key home;
    std::string reason;
  };

  [[nodiscard]] domain* find_domain(const domain_key& key) const;
  /// Null if it has been reaped.
  [[nodiscard]] worker* source_of(const move& subject) const;
  /// The move that this process's next Hello completes, if any.
  [[nodiscard]] std::optional<common::session_id> awaiting(const limit_holder& who) const;
  /// Returns whether it is over.
  bool advance(common::session_id mover, move& subject);
  [[nodiscard]] bool has_settled(const move& subject) const;
  void finish(common::session_id mover);

  domain_commons& m_commons;
  std::map<domain_key, domain>& m_domains;
  std::map<common::session_id, move> m_moves;
  std::map<limit_holder, placement> m_placements;
  /// Runs while a client is between workers, since nothing tells of its exit.
  watch m_next_review;
};

}  // namespace clmux::supervisor
