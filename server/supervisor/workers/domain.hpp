#pragma once

#include "server/supervisor/workers/back_off.hpp"
#include "server/supervisor/workers/device_state.hpp"
#include "server/supervisor/workers/displaced_clients.hpp"
#include "server/supervisor/workers/kept_slabs.hpp"
#include "server/supervisor/workers/published_names.hpp"
#include "server/supervisor/workers/spare_policy.hpp"
#include "server/supervisor/workers/suspects.hpp"
#include "server/supervisor/workers/worker.hpp"

namespace clmux::supervisor {

class domain;

/// The session is set only where a worker serves one: under `session` isolation, and for a tenancy that `is_apart`.
using domain_key = std::pair<tenancy, common::session_id>;

/// What the domains have in common.
struct domain_commons {
  event_loop& loop;
  const limit_policy& limits;
  std::chrono::milliseconds idle_timeout;
  /// Something has happened to a worker, a session or a waiting client.
  task on_change;
  observers watchers;
  back_off failures{loop, on_change};
  ledgers memory;
  exit_history history;
  displaced_clients absent;
  /// Whether the service manager holds the sockets for the next daemon.
  bool has_successor = false;
  published_names names;
  /// As `worker::report_reader`, for that domain's current worker.
  std::function<void(domain&, const internal::Report&, common::descriptor)> on_report;
  /// The domain's worker has crashed. The sessions that were running kernels then are sent to workers of their own.
  std::function<void(const domain&, const worker::departure&)> on_crash;
  /// The list of suspects has changed, so every domain must tell its worker.
  task on_suspects;
  /// Takes the spare of that `home` from its domain. Null if it has none.
  std::function<std::unique_ptr<worker>(const tenancy&)> take_spare;
  /// Whether any domain of the client's device `is_about_to_orphan` slabs of its process.
  std::function<bool(const client&)> awaits_slabs;
  suspects suspected{loop, [this] { on_suspects(); }};
  spare_policy spares{loop, on_change};
  kept_slabs slabs{loop, memory};

  /// For a caller that this daemon will not serve, since it is stopping. One that gets no answer connects again.
  void turn_away(const caller& guest) const;
};

/// The worker of one `domain_key`, and the clients that wait for it. An isolation domain has one of these for its
/// shared worker, one for each worker that sessions have moved to, and one for its spare. The next worker starts only
/// when the last has been reaped, since a board admits one process at a time. It belongs to the loop's thread.
class domain {
 public:
  domain(domain_commons& commons, device_state& device, domain_key key)
      : m_commons{commons}, m_device{device}, m_key{std::move(key)} {}
  domain(const domain&) = delete;
  domain& operator=(const domain&) = delete;

  [[nodiscard]] const domain_key& key() const { return m_key; }
  /// Null between workers.
  [[nodiscard]] worker* current() const { return m_worker.get(); }
  [[nodiscard]] bool is_empty() const { return !m_worker && m_waiting.empty() && m_reservations.empty(); }
  [[nodiscard]] bool has_waiting_clients() const { return !m_waiting.empty(); }
  /// Whether it has a worker that will stay, or is about to have one.
  [[nodiscard]] bool is_occupied() const { return is_wanted() || (m_worker && m_worker->is_staying()); }
  /// Whether a worker has failed, and its successor is not yet ready.
  [[nodiscard]] bool is_recovering() const;
  /// Set while its worker serves nobody.
  [[nodiscard]] std::optional<common::clock::time_point> idle_since() const;
  /// The user's waiting clients, and its sessions with a worker that will stay.
  [[nodiscard]] std::size_t count_sessions(uid_t user) const;
  /// Whether the process has a session with a worker that is on its way out.
  [[nodiscard]] bool is_displacing(const peer& caller) const;
  /// Likewise, and whether that session has slabs that are to outlive the worker.
  [[nodiscard]] bool is_about_to_orphan(const peer& caller) const;

  /// Hands the client to a worker as soon as one is ready, or tells it why not.
  void attach(client newcomer);
  /// Starts a worker for a session that is to move here, and keeps its place until `cancel_reservation`.
  void reserve(common::session_id mover);
  /// Empty while that worker starts; then whether it has.
  [[nodiscard]] std::optional<common::result<>> reservation_of(common::session_id mover) const;
  void cancel_reservation(common::session_id mover);
  /// For a spare's domain: starts one unless it has one, and gives it up.
  void keep_spare();
  [[nodiscard]] std::unique_ptr<worker> give_up_spare();
  /// Acts on whatever has changed: a report, a drain, or a worker's release.
  void proceed();
  /// Tells a serving worker that the suspects have changed. One that is starting is told when it is ready.
  void update_suspects();
  /// For each SIGCHLD.
  void reap();
  /// Refuses the waiting clients and retires the worker. No `attach` may follow.
  void stop();

 private:
  [[nodiscard]] bool is_wanted() const { return !m_waiting.empty() || !m_reservations.empty(); }
  /// Whether anything waits for a worker to be ready.
  [[nodiscard]] bool is_awaited() const;
  void need_worker();
  void settle_reservations(const common::result<>& outcome);
  void start_worker();
  [[nodiscard]] internal::Separation separation() const;
  void note_crash(const worker::departure& left);
  void note_failure(common::clock::time_point started, std::optional<common::clock::time_point> ready,
                    bool has_new_suspect = false);
  void hand_over_waiting();
  void watch_idleness();
  void log(const worker::departure& left) const;
  void handle_failed_start(const worker::departure& left);
  void wait_again(std::vector<client> unserved, const std::string& ending);
  void start_patience();
  void give_up_waiting();
  void refuse_waiting(const common::error& cause);
  void forget_waiting();

  domain_commons& m_commons;
  device_state& m_device;
  domain_key m_key;
  std::unique_ptr<worker> m_worker;
  /// Clients that wait for a worker to be ready, or for room in its socket.
  std::deque<client> m_waiting;
  /// As `reservation_of`.
  std::map<common::session_id, std::optional<common::result<>>> m_reservations;
  /// Whether the worker has yet to be seen ready; and if so, whether it follows a failure.
  bool m_starting = false;
  bool m_replacing = false;
  /// Whether the waiting clients have already seen a worker die as it started.
  bool m_retried = false;
  bool m_stopping = false;
  common::clock::time_point m_idle_since;
  /// Runs while it is awaited.
  watch m_patience;
  /// Runs while the next worker is held back.
  watch m_delay;
  /// Runs while the worker has no sessions.
  watch m_idle_timer;
};

}  // namespace clmux::supervisor
