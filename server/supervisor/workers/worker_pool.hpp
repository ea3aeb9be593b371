#pragma once

#include "server/supervisor/workers/moves.hpp"

namespace clmux::supervisor {

/// The isolation domains that are in use. It decides whether a client may have a session, and in which domain.
/// It belongs to the loop's thread.
class worker_pool {
 public:
  /// `on_change` runs, as a task of its own, soon after anything has happened to a worker or a session.
  worker_pool(event_loop& loop, std::vector<device_plan> plans, const limit_policy& limits,
              std::chrono::milliseconds idle_timeout, task on_change);

  /// Hands the caller to its domain's worker as soon as that is ready, or tells it why not. The request is valid.
  void attach(caller from, v1::Hello::Attach request);

  struct member {
    const tenancy& key;
    worker& process;
  };
  /// Every worker that has not been reaped, in the order of their devices.
  [[nodiscard]] std::vector<member> workers() const;
  /// With the user's clients that wait for a worker, and without the sessions of workers that are leaving.
  [[nodiscard]] std::size_t count_sessions(uid_t user) const;
  [[nodiscard]] const exit_history& history() const { return m_commons.history; }
  [[nodiscard]] const std::vector<device_state>& devices() const { return m_devices; }
  [[nodiscard]] displaced_clients& absent() { return m_commons.absent; }
  [[nodiscard]] observers& watchers() { return m_commons.watchers; }

  /// For workers that fall idle from now on.
  void set_idle_timeout(std::chrono::milliseconds timeout) { m_commons.idle_timeout = timeout; }
  /// Closing it to everyone retires its workers. `incumbents` are no newcomers, though they may have no session yet.
  void set_drained(std::uint32_t device, drain drained, std::set<process_id> incumbents);
  /// The processes that have a session on it, or are on their way back to one.
  [[nodiscard]] std::set<process_id> users_of(std::uint32_t device);
  /// Has the worker leave once it has no session.
  void release(worker& unwanted);
  /// For a session that is being ended.
  void forbid_move(common::session_id session) { m_moves.forbid(session); }
  /// For a grant that has ended.
  void abandon_moves(uid_t grant) { m_moves.abandon(grant); }
  /// For one that has no session left either, and no worker on a device whose `sole_user` it is.
  void forget(uid_t grant);
  void stop_recording(const peer& viewer);

  void turn_away(const caller& guest) const { m_commons.turn_away(guest); }
  [[nodiscard]] bool is_stopping() const { return m_stopping; }
  /// Whether each device is fit to serve. One that has a serving worker is, whatever others' workers do.
  [[nodiscard]] std::vector<bool> health() const;

  /// For each SIGCHLD.
  void reap();
  /// Refuses the waiting clients and retires every worker. No `attach` may follow.
  void stop(bool has_successor);

 private:
  /// Those that concern more than the one worker.
  void read_report(domain& source, const internal::Report& report, common::descriptor attachment);
  void serve_request(domain& source, const internal::Request& request, common::descriptor attachment);
  common::result<> begin_move(domain& source, const worker::account& mover, const internal::Request& request);
  /// Where that move leads, and why. It fails if no such move is open to the session.
  [[nodiscard]] common::result<std::pair<domain_key, std::string>> destination_of(
      const domain_key& from, const internal::Request& request) const;
  void set_suspects_apart(const domain& crashed, const worker::departure& left);
  /// Starts the spares that are wanted, and dismisses the others.
  void review_spares();
  domain& domain_at(const domain_key& key);
  [[nodiscard]] bool lacks_worker(const domain_key& key) const;
  [[nodiscard]] common::result<> check_descriptors(const client& newcomer, bool needs_worker) const;
  /// Whether it has lost or left a worker, and is looking for the next.
  [[nodiscard]] bool is_returning(const peer& who) const;
  [[nodiscard]] common::result<> check_sessions(const peer& who, std::uint64_t most) const;
  struct worker_count {
    std::size_t busy = 0;
    std::multimap<common::clock::time_point, worker*> idle;
  };
  /// The other workers of the key's user, or under `shared` isolation those that serve everyone.
  [[nodiscard]] worker_count count_beside(const domain_key& key, const peer& caller) const;
  /// Within `user_workers`. It succeeds at once if the key has a worker.
  common::result<> make_room_for_worker(const domain_key& key, const peer& caller);
  void schedule_review();

  task m_on_change;
  std::vector<device_state> m_devices;
  domain_commons m_commons;
  std::map<domain_key, domain> m_domains;
  moves m_moves{m_commons, m_domains};
  std::uint64_t m_last_session = 0;
  bool m_review_due = false;
  bool m_stopping = false;
};

}  // namespace clmux::supervisor
