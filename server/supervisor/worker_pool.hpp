#pragma once

#include <deque>
#include <map>
#include <tuple>

#include "common/ids.hpp"
#include "server/supervisor/configuration.hpp"
#include "server/supervisor/ledgers.hpp"
#include "server/supervisor/worker_process.hpp"

namespace clmux::supervisor {

/// A connection whose Hello has been read and not yet answered.
struct client {
  common::descriptor connection;
  std::vector<common::descriptor> attachments;
  pid_t pid = 0;
  uid_t uid = 0;
  std::string name;
  /// The protocol version that was settled.
  std::uint32_t version = 0;
  v1::Hello::Attach attach;

  /// Never blocks: this is the first packet on the connection, so there is room for it.
  void answer(v1::Welcome welcome, std::span<const int> descriptors = {}) const;
  void refuse(const common::error& cause) const;
};

/// The workers, one for each isolation domain that is in use, and the accounts of their sessions.
/// It belongs to the loop's thread, where it also runs its callbacks.
class worker_pool {
 public:
  worker_pool(event_loop& loop, std::vector<device_plan> plans, std::chrono::milliseconds idle_timeout)
      : m_loop{loop}, m_plans{std::move(plans)}, m_idle_timeout{idle_timeout} {}

  /// Hands the client to its domain's worker as soon as that is ready, or tells it why not.
  void attach(client newcomer);

  /// Asks every worker what it holds, and delivers what `viewer` may see once all have answered or time is up.
  void take_census(uid_t viewer, std::function<void(const v1::Status&)> deliver);

  [[nodiscard]] std::size_t session_count() const;
  [[nodiscard]] std::size_t worker_count() const;

  /// For each SIGCHLD.
  void reap();
  /// Refuses the waiting clients and stops every worker. No `attach` may follow.
  void stop();

 private:
  struct domain_key {
    std::uint32_t device = 0;
    /// Absent under `shared` isolation.
    std::optional<uid_t> uid;
    std::string label;
    /// Set only under `session` isolation.
    common::session_id session{};

    bool operator<(const domain_key& other) const {
      return std::tie(device, uid, label, session) < std::tie(other.device, other.uid, other.label, other.session);
    }
  };

  struct worker {
    std::unique_ptr<worker_process> process;
    std::map<uid_t, std::unique_ptr<ledger_line>> lines;
    bool ready = false;
    /// The supervisor has asked it to exit.
    bool dismissed = false;
    std::map<common::session_id, v1::SessionStatus> sessions;
    /// The number of the latest census that it was asked for, and its latest answer.
    std::uint64_t census_asked = 0;
    internal::Census census;
    /// Runs while it has no sessions.
    watch idle_timer;

    [[nodiscard]] bool is_serving() const { return ready && process->is_connected(); }
    void dismiss();
  };

  /// Exists while it has a worker. The next worker starts only when the last has been reaped, since a board admits
  /// one process at a time.
  struct domain {
    domain_key key;
    std::optional<worker> current;
    /// Clients that wait for a worker to be ready, or for room in its socket.
    std::deque<std::pair<common::session_id, client>> waiting;
    /// Runs while any client waits.
    watch patience;
  };

  struct census_request {
    uid_t viewer = 0;
    std::function<void(const v1::Status&)> deliver;
    watch deadline;
  };

  void start_worker(domain& home);
  void handle_report(domain& home, const internal::Report& report);
  void handle_exit(domain& home, const worker_process::ending& ending);
  /// Sends the orders that are due, for as long as there is room.
  void send_orders(domain& home);
  void watch_idleness(domain& home);
  void give_up_waiting(domain& home);
  void refuse_waiting(domain& home, const common::error& cause);
  [[nodiscard]] std::string device_text(const domain& home) const;

  void finish_answered_censuses();
  void finish_census(std::uint64_t number);

  event_loop& m_loop;
  std::vector<device_plan> m_plans;
  std::chrono::milliseconds m_idle_timeout;
  ledgers m_ledgers;
  std::map<domain_key, domain> m_domains;
  std::uint64_t m_last_session = 0;
  std::map<std::uint64_t, census_request> m_censuses;
  std::uint64_t m_last_census = 0;
};

}  // namespace clmux::supervisor
