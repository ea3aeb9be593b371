#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "clmux/v1/handshake.pb.h"
#include "server/worker/objects/object_factory.hpp"

namespace clmux::server {

/// One device's threads and sessions. Any thread but the dispatch thread may call it. It lives as long as the process,
/// which it ends if the context is lost or it must retire.
class worker {
 public:
  /// Sends to the supervisor, from any thread.
  using reporter = report_queue::sender;

  /// Starts the threads. It reports `session_ended` once for each session that was opened.
  static common::result<std::unique_ptr<worker>> start(const internal::Start& settings, std::unique_ptr<driver> device,
                                                       common::mapping activity, build_site builds, reporter report);

  [[nodiscard]] const v1::Device& device() const { return m_driver->info(); }
  object_factory& factory() { return *m_factory; }
  supervisor_requests& requests() { return m_requests; }

  // Orders never wait for the dispatch thread, so that one to retire is heard even while the driver holds it.

  /// Sends the Welcome with those descriptors. A retiring worker hangs up instead, and the client tries the next.
  void open_session(session_terms terms, v1::Welcome welcome, welcome_files handed);
  /// `cause` is null when the client has gone.
  void end_session(common::session_id id, const common::error* cause);
  /// Session 0 stands for the worker.
  void set_limits(common::session_id id, const v1::Limits& limits);
  void set_tracing(common::session_id id, internal::Tracing tracing);
  void separate(const internal::Separation& rules);
  void ask(const internal::Question& question);
  /// Reports it.
  void take_census(std::uint64_t number);
  /// The sessions are handed over, and the process exits.
  void retire(const std::string& reason) { m_watchdog.demand({.reason = reason, .was_ordered = true}); }

  /// Null unless it is a live session's.
  [[nodiscard]] std::shared_ptr<client_session> find_session(const std::string& token) const;
  [[nodiscard]] std::shared_ptr<client_session> find_session(common::session_id id) const;
  [[nodiscard]] std::size_t session_count() const;
  common::result<> lease(client_session& session);
  /// Comes before the access, so that no handover says that the variables are untouched. It fails after a handover.
  common::result<> note_variable_access(client_session& session);
  void accept(client_session& session, const v1::EntryBatch& batch);

  /// Releases the native queues, if what is running ends within `grace`, and exits.
  [[noreturn]] void leave(common::clock::duration grace);

 private:
  worker(std::unique_ptr<driver> device, common::mapping activity, reporter report);

  [[nodiscard]] activity_record& record() const;
  dispatcher::callbacks hooks();
  /// At once, ahead of the queue. If the supervisor has gone, the thread that takes its orders is about to find out.
  void report(const internal::Report& message) const { static_cast<void>(m_report(message, {})); }
  bool take_back_spares() const;
  void forget(const session_identity& ended);

  [[noreturn]] void keep_watch();

  std::unique_ptr<driver> m_driver;
  common::mapping m_activity;
  reporter m_report;
  watchdog m_watchdog;
  task_list m_background;
  /// Giving memory back, which can wait for running kernels and must not hold up reports.
  task_list m_stalling;
  report_queue m_reports{m_background, m_report};
  supervisor_requests m_requests{m_reports};
  std::unique_ptr<dispatcher> m_dispatcher;
  std::optional<object_factory> m_factory;
  std::atomic<common::clock::duration> m_drain_time;

  /// Guards both.
  mutable std::mutex m_session_mutex;
  std::unordered_map<std::string, common::session_id> m_by_token;
  std::unordered_map<common::session_id, std::shared_ptr<client_session>> m_sessions;
};

}  // namespace clmux::server
