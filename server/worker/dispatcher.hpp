#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "server/device/driver.hpp"
#include "server/worker/objects/pins.hpp"
#include "server/worker/recovery/buffer_mover.hpp"
#include "server/worker/session/client_session.hpp"

namespace clmux::server {

/// The dispatch thread: it watches the rings and the lanes, and alone touches the engine. It calls nothing that waits
/// for a client or for the device.
class dispatcher {
 public:
  /// These run on the dispatch thread, and must not block.
  struct callbacks {
    std::function<void(const session_identity&)> on_session_end;
    /// The device has had no work for a while.
    std::function<void()> on_idle;
    /// The pool has held more than its share of the device for a while.
    std::function<void()> on_surplus;
    /// See `lane_set`.
    std::function<void()> on_busy;
    /// A session's kernels have outlasted its lease, and keep the board from the others.
    std::function<void(common::session_id)> on_stuck_lease;
    /// It does not return.
    std::function<void(const common::error&)> on_lost_context;
  };

  static common::result<std::unique_ptr<dispatcher>> create(driver& device, activity_record& record,
                                                            report_queue& reports, callbacks hooks);

  /// Becomes the dispatch thread.
  [[noreturn]] void run();

  // Any other thread.

  /// Runs `task` on the dispatch thread.
  std::future<void> post(std::function<void()> task);
  void call(std::function<void()> task) { post(std::move(task)).get(); }
  /// Only the dispatch thread uses what these return, except where it says otherwise.
  engine& runner() { return *m_engine; }
  buffer_mover& mover() { return *m_mover; }
  /// Null where nothing is pinned.
  pinner* pins() { return m_pins ? &*m_pins : nullptr; }

  // The dispatch thread.

  /// False if it is refused, as all are once the sessions are frozen. Nothing has been sent to it.
  [[nodiscard]] bool open(const std::shared_ptr<client_session>& session);
  /// Null if it has ended.
  [[nodiscard]] client_session* find(common::session_id session) const;
  [[nodiscard]] std::vector<std::shared_ptr<client_session>> sessions() const;
  /// No session's node is enqueued from now on.
  void freeze();
  [[nodiscard]] bool is_frozen() const { return m_frozen; }
  void separate(const internal::Separation& rules);
  /// For the entries of a session with no ring.
  void accept(client_session& session, std::string_view entry);
  /// Does nothing if the session has ended already.
  void close(client_session& session, const common::error* cause);
  /// Reports the usage and the spans of all sessions, or of those that have done something.
  void report_sessions(bool all);
  void take_census(v1::WorkerUsage& totals) const;
  /// Lets the lanes drain, releases them and says so. The sessions' sockets stay open until the process has gone, since
  /// clients take their closing to mean that no kernel can touch their memory any more.
  [[noreturn]] void stop(std::promise<void>& released);

 private:
  using time_point = common::clock::time_point;

  /// A session that has been active lately, or has nodes pending.
  struct watched_session {
    client_session* session;
    time_point last_active;
  };

  dispatcher(common::descriptor poller, common::descriptor doorbell, const driver& device, report_queue& reports,
             callbacks hooks);

  void wake();
  void watch(client_session& session);
  bool run_tasks();
  bool read_rings(time_point now);
  void announce();
  /// With many clients, a slow yield has most likely given the core to a client, which is its purpose.
  [[nodiscard]] bool may_yield(time_point now) const { return now >= m_no_yield_until || m_watched.size() > 2; }
  void yield(time_point now);
  void check_device(time_point now);
  void review_pool(time_point now, bool may_have_freed);
  void report_when_due(time_point now, bool progressed);
  /// False if a ring has entries after all.
  bool stop_watching(time_point quiet_since);
  [[nodiscard]] std::optional<common::clock::duration> sleep_time(time_point now) const;
  void sleep(std::optional<common::clock::duration> limit);
  void handle_events();

  common::descriptor m_poller;
  common::descriptor m_doorbell;
  const driver* m_driver;
  report_queue* m_reports;
  callbacks m_hooks;
  lane_policy m_policy;
  std::function<void()> m_wake = [this] { wake(); };
  std::optional<pinner> m_pins;
  std::optional<engine> m_engine;
  std::optional<buffer_mover> m_mover;

  std::atomic<bool> m_woken = false;
  std::atomic<bool> m_asleep = false;
  std::atomic<bool> m_has_tasks = false;
  std::mutex m_task_mutex;
  std::vector<std::packaged_task<void()>> m_tasks;

  std::unordered_map<common::session_id, std::shared_ptr<client_session>> m_sessions;
  std::vector<watched_session> m_watched;
  std::uint64_t m_departed_launches = 0;
  time_point m_no_yield_until;
  time_point m_last_progress;
  time_point m_last_check;
  bool m_frozen = false;
  bool m_suspect_context = false;
  /// Only commands put it off, so that a worker which is being monitored still trims its memory.
  std::optional<time_point> m_idle_at;
  std::optional<time_point> m_pool_review_at;
  int m_postponed_trims = 0;
  /// Set while a session may have news.
  std::optional<time_point> m_report_at;
};

}  // namespace clmux::server
