#pragma once

#include <map>

#include "server/supervisor/admin/accounts.hpp"
#include "server/supervisor/admin/trace_store.hpp"
#include "server/supervisor/config/limit_policy.hpp"
#include "server/supervisor/workers/device_meter.hpp"
#include "server/supervisor/workers/exit_report.hpp"
#include "server/supervisor/workers/ledgers.hpp"
#include "server/supervisor/workers/worker_process.hpp"

namespace clmux::supervisor {

/// Where workers' reports of their sessions go.
struct observers {
  accounts books;
  trace_store traces;
  /// By the device's index.
  std::map<std::uint32_t, device_meter> meters;
};

/// As in the configuration. Empty for one that has not been chosen.
const char* backend_name(internal::Backend backend);
/// How much of a text in a worker's report is kept.
inline constexpr std::size_t longest_report_text = 1000;

/// The supervisor's side of the conversation with one worker, and the accounts of its sessions.
/// Orders that find the socket full are sent when there is room. It belongs to the loop's thread.
class worker {
 public:
  struct account {
    limit_holder holder;
    /// With the latest `usage`, once one has been reported.
    v1::SessionStatus status;
    unsigned missed_workers = 0;
    std::uint64_t tag = 0;
    internal::Tracing tracing = internal::TRACING_OFF;
    /// The latest.
    internal::PendingReport pending_report;
    common::clock::time_point opened_at = common::clock::now();
    /// The device time that the worker has reported, of which `status` has the part that was charged.
    std::uint64_t claimed_ns = 0;
    bool has_moved = false;
    std::shared_ptr<const v1::Grant> grant;

    [[nodiscard]] recordable as_recordable() const { return {status, tag}; }
  };

  /// How it left.
  struct departure {
    enum class manner { dismissed, handed_over, failed };

    manner how = manner::failed;
    worker_process::ending exit;
    /// Its `failed` report, if it sent one.
    std::optional<common::error> cause;
    exit_report record;
    /// Those of its sessions whose clients were still there.
    std::vector<limit_holder> sessions;
    /// Those of them that had a kernel in the driver when it failed, each with the likeliest program to have run.
    std::vector<std::pair<limit_holder, server::program_hash>> running;
    /// The clients that it was sent and never took, in order.
    std::vector<client> unserved;
  };

  /// Sees each report before the worker acts on it, and takes its descriptor.
  using report_reader = std::function<void(const internal::Report&, common::descriptor)>;
  /// What a `Request` is answered with.
  struct granted {
    /// It may be null.
    std::shared_ptr<const common::descriptor> file;
    internal::Slab slab;
  };
  using reply = common::result<granted>;

  /// `on_change` runs after each report, and when there is room for adoptions again. Neither may destroy the worker.
  static common::result<std::unique_ptr<worker>> start(event_loop& loop, internal::Start settings, observers& watchers,
                                                       report_reader on_report, task on_change);
  worker(event_loop& loop, const internal::Start& settings, observers& watchers, task on_change);
  /// Gives a spare new listeners, as in `start`. It counts as started now.
  void reassign(report_reader on_report, task on_change);

  [[nodiscard]] pid_t pid() const { return m_process->pid(); }
  [[nodiscard]] common::clock::time_point started_at() const { return m_started_at; }
  [[nodiscard]] std::optional<common::clock::time_point> ready_at() const { return m_ready_at; }
  /// Absent until it is ready.
  [[nodiscard]] const std::optional<v1::Confinement>& confinement() const { return m_confinement; }
  /// Empty until it is ready.
  [[nodiscard]] const internal::ChosenBackend& backend() const { return m_backend; }
  /// Whether it is starting or serving, and not on its way out.
  [[nodiscard]] bool is_staying() const { return m_process->is_connected() && !m_retirement; }
  [[nodiscard]] bool is_serving() const { return m_ready_at && is_staying(); }
  /// Whether it is on its way out, and nobody meant it to be.
  [[nodiscard]] bool is_failing() const { return !m_process->is_connected() && !m_retirement && !m_dismissed; }
  [[nodiscard]] bool is_stuck() const { return m_process->is_stuck(); }
  [[nodiscard]] bool has_served(uid_t user) const { return m_lines.contains(user); }
  /// Gives up its line in the ledger of a user who has no session, and will never have one again.
  void forget(uid_t user) { m_lines.erase(user); }
  [[nodiscard]] const std::map<common::session_id, account>& sessions() const { return m_sessions; }
  /// Its latest answer.
  [[nodiscard]] const internal::Census& census() const { return m_census; }

  /// Only while it is serving. If it fails as `would_block`, `on_change` will say when to try again.
  common::result<> adopt(const client& newcomer, const limit_policy& limits, ledgers& memory);
  /// Passes on whatever limits have changed, and returns whether any had.
  bool update_limits(const limit_policy& limits);
  /// The same for what the recordings want.
  bool update_tracing();
  /// Sends the worker the current suspects. The worker applies them before it adopts any later client.
  void separate(const internal::Separation& rules);
  /// The answer comes as the account's `pending_report`.
  void ask(common::session_id session, std::uint64_t number);
  void end_session(common::session_id session, common::error cause);
  void answer(std::uint64_t request, reply given);
  /// It answers once it has carried out every earlier order.
  void ask_census(std::uint64_t number);

  /// Has it hand its sessions over and exit; or just exit, if it is not yet ready.
  void retire(const std::string& reason);
  /// Its domain dismisses it once it has no session, without waiting for `idle_timeout`.
  void release() { m_released = true; }
  [[nodiscard]] bool is_released() const { return m_released; }
  /// Has it exit, handing nothing over.
  void dismiss();
  /// `why` completes a sentence about the worker in its exit report, such as "was killed after 5 s of silence".
  void kill(std::string why);

  /// For each SIGCHLD.
  std::optional<departure> reap();

 private:
  void handle(const internal::Report& report);
  [[nodiscard]] account* find_account(std::uint64_t session);
  void charge(const internal::Usage& news);
  void charge(account& open, const v1::SessionUsage& latest);
  void settle(account& ended, std::string_view ending);
  void close_account(common::session_id session);
  void note_retirement(const std::string& reason);
  void send_due_orders();
  /// False if there is no room for it yet.
  bool send_answer(std::uint64_t request, const reply& given);
  std::vector<client> take_back_unserved();
  [[nodiscard]] std::vector<piece_of_work> work_in_driver() const;
  [[nodiscard]] std::string ending_text(const departure& left) const;

  event_loop& m_loop;
  observers& m_watchers;
  report_reader m_on_report;
  task m_on_change;
  device_meter& m_meter;
  std::optional<uid_t> m_user;
  v1::Limits m_limits;
  /// Declared before the process, so that the process is gone before these lines are zeroed.
  std::map<uid_t, std::unique_ptr<ledger_line>> m_lines;
  std::unique_ptr<worker_process> m_process;
  common::clock::time_point m_started_at = common::clock::now();
  std::optional<common::clock::time_point> m_ready_at;
  std::optional<v1::Confinement> m_confinement;
  internal::ChosenBackend m_backend;
  std::map<common::session_id, account> m_sessions;
  /// The latest sessions to have ended, whose kernels may still be running.
  std::deque<v1::SessionStatus> m_departed;
  internal::Census m_census;
  internal::Separation m_separation;

  // The orders that are due. Among `m_due_limits`, no session stands for the worker itself.
  bool m_is_separation_due = false;
  std::set<common::session_id> m_due_limits;
  std::map<common::session_id, common::error> m_due_endings;
  std::set<common::session_id> m_due_tracing;
  std::map<common::session_id, std::uint64_t> m_due_questions;
  std::map<std::uint64_t, reply> m_due_answers;
  std::optional<std::uint64_t> m_due_census;
  std::optional<std::string> m_due_retirement;

  // Why it is leaving.
  bool m_released = false;
  bool m_dismissed = false;
  std::optional<std::string> m_retirement;
  std::optional<common::error> m_failure;
  std::vector<piece_of_work> m_work_at_failure;
  std::optional<std::string> m_killed_for;
  /// Runs while it retires, from each sign of life.
  watch m_silence;
};

}  // namespace clmux::supervisor
