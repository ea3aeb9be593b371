#include "server/worker/worker.hpp"

#include <malloc.h>

#include <cstdlib>
#include <thread>

#include <spdlog/spdlog.h>

#include "common/protocol/wire_error.hpp"
#include "server/worker/recovery/retirement.hpp"
#include "server/worker/recovery/session_move.hpp"

namespace clmux::server {
namespace {

using namespace std::chrono_literals;
using common::result;
using common::session_id;
using std::chrono::milliseconds;

void start_thread(const char* name, std::function<void()> work) {
  std::thread{[name, work = std::move(work)] {
    ::pthread_setname_np(::pthread_self(), name);
    work();
  }}.detach();
}

[[noreturn]] void run_tasks(task_list& tasks) {
  for (;;) {
    for (const auto& task : tasks.take_all()) task();
  }
}

}  // namespace

result<std::unique_ptr<worker>> worker::start(const internal::Start& settings, std::unique_ptr<driver> device,
                                              common::mapping activity, build_site builds, reporter report) {
  std::unique_ptr<worker> made{new worker{std::move(device), std::move(activity), std::move(report)}};
  worker* self = made.get();
  self->m_driver->keep_memory_with(self->m_requests);
  auto dispatch = dispatcher::create(*self->m_driver, self->record(), self->m_reports, self->hooks());
  if (!dispatch) return common::pass_on(dispatch);
  self->m_dispatcher = std::move(*dispatch);
  self->m_factory.emplace(*self->m_driver, *self->m_dispatcher, self->m_watchdog, self->m_stalling, self->m_requests,
                          self->record(), std::move(builds), [self] { return self->take_back_spares(); });

  start_thread("dispatch", [self] { self->m_dispatcher->run(); });
  self->set_limits({}, settings.limits());
  start_thread("watchdog", [self] { self->keep_watch(); });
  start_thread("background", [self] { run_tasks(self->m_background); });
  start_thread("memory", [self] { run_tasks(self->m_stalling); });
  return made;
}

worker::worker(std::unique_ptr<driver> device, common::mapping activity, reporter report)
    : m_driver{std::move(device)},
      m_activity{std::move(activity)},
      m_report{std::move(report)},
      m_watchdog{record(), [this](session_id id) { return find_session(id); }} {}

activity_record& worker::record() const { return *reinterpret_cast<activity_record*>(m_activity.bytes().data()); }

dispatcher::callbacks worker::hooks() {
  dispatcher::callbacks hooks;
  hooks.on_session_end = [this](const session_identity& ended) { m_background.put([this, ended] { forget(ended); }); };
  hooks.on_idle = [this] {
    m_stalling.put([this] {
      m_driver->trim_memory(trimming::all);
      m_factory->programs().evict();
      // Each of gRPC's threads has an arena, which otherwise stays at its peak.
      ::malloc_trim(0);
    });
  };
  hooks.on_surplus = [this] { m_stalling.put([this] { m_driver->trim_memory(trimming::surplus); }); };
  hooks.on_busy = [this] { m_watchdog.mark_dirty(); };
  hooks.on_stuck_lease = [this](session_id holder) {
    m_watchdog.demand(
        {.reason = "a lease's kernels were still running long after the daemon's `lease_time`", .culprit = {holder}});
  };
  hooks.on_lost_context = [this](const common::error& cause) {
    internal::Report message;
    common::to_wire(cause, *message.mutable_failed());
    report(message);
    std::_Exit(EXIT_FAILURE);
  };
  return hooks;
}

void worker::open_session(session_terms terms, v1::Welcome welcome, welcome_files handed) {
  const auto move = [this, id = terms.identity.id](internal::Move wanted) {
    begin_move({*m_driver, *m_dispatcher, m_requests}, find_session(id), std::move(wanted));
  };
  auto session = std::make_shared<client_session>(std::move(terms), device(), m_dispatcher->runner(), m_reports, move);
  {
    const std::lock_guard lock{m_session_mutex};
    m_by_token.emplace(session->identity().token, session->identity().id);
    m_sessions.emplace(session->identity().id, session);
  }
  // On the dispatch thread, so that no Notice can come before the Welcome.
  m_dispatcher->post(
      [this, session, welcome = std::move(welcome), handed = std::make_shared<welcome_files>(std::move(handed))] {
        if (!m_dispatcher->open(session)) {
          m_background.put([this, session] { forget(session->identity()); });
          return;
        }
        if (!session->transport().send_welcome(welcome, *handed)) m_dispatcher->close(*session, nullptr);
      });
}

void worker::forget(const session_identity& ended) {
  std::unique_lock lock{m_session_mutex};
  m_by_token.erase(ended.token);
  const auto entry = m_sessions.extract(ended.id);
  if (m_sessions.empty()) m_stalling.put([this] { m_factory->programs().evict(); });
  lock.unlock();
  internal::Report message;
  message.set_session_ended(common::raw(ended.id));
  report(message);
}

std::shared_ptr<client_session> worker::find_session(const std::string& token) const {
  const std::lock_guard lock{m_session_mutex};
  const auto found = m_by_token.find(token);
  return found != m_by_token.end() ? m_sessions.at(found->second) : nullptr;
}

std::shared_ptr<client_session> worker::find_session(session_id id) const {
  const std::lock_guard lock{m_session_mutex};
  const auto found = m_sessions.find(id);
  return found != m_sessions.end() ? found->second : nullptr;
}

bool worker::take_back_spares() const {
  const std::lock_guard lock{m_session_mutex};
  bool any = false;
  for (const auto& [id, session] : m_sessions) any |= session->objects().spares.take_back();
  return any;
}

std::size_t worker::session_count() const {
  const std::lock_guard lock{m_session_mutex};
  return m_sessions.size();
}

void worker::end_session(session_id id, const common::error* cause) {
  m_dispatcher->post([this, id, cause = cause != nullptr ? std::optional{*cause} : std::nullopt] {
    if (client_session* session = m_dispatcher->find(id)) m_dispatcher->close(*session, cause ? &*cause : nullptr);
  });
}

void worker::set_limits(session_id id, const v1::Limits& limits) {
  if (id == session_id{}) {
    m_watchdog.set_orphan_time(milliseconds{limits.orphan_time()});
    m_drain_time = milliseconds{limits.drain_time()};
    m_factory->programs().set_capacity(limits.program_cache());
    m_dispatcher->post(
        [this, time = limits.lease_time()] { m_dispatcher->runner().set_lease_time(milliseconds{time}); });
  } else if (const std::shared_ptr<client_session> session = find_session(id)) {
    // A new `kernel_time` must hold even if that kernel has the dispatch thread stuck.
    session->set_limits(limits);
    m_dispatcher->post([session] { session->apply_limits(); });
  }
}

void worker::set_tracing(session_id id, internal::Tracing tracing) {
  m_dispatcher->post([this, id, tracing] {
    if (client_session* session = m_dispatcher->find(id)) session->set_tracing(tracing);
  });
}

void worker::separate(const internal::Separation& rules) {
  m_dispatcher->post([this, rules] { m_dispatcher->separate(rules); });
}

void worker::ask(const internal::Question& question) {
  m_dispatcher->post([this, question] {
    if (client_session* session = m_dispatcher->find(session_id{question.session()})) session->ask(question.number());
  });
}

void worker::take_census(std::uint64_t number) {
  m_dispatcher->post([this, number] {
    m_dispatcher->report_sessions(true);
    internal::Report message;
    message.mutable_census()->set_number(number);
    m_dispatcher->take_census(*message.mutable_census()->mutable_worker());
    m_factory->describe(*message.mutable_census()->mutable_worker());
    m_reports.put(std::move(message));
  });
}

result<> worker::lease(client_session& session) {
  std::promise<bool> granted;
  std::future<bool> answer = granted.get_future();
  m_dispatcher->call([&] { session.await_lease(std::move(granted)); });
  if (answer.get()) return {};
  return session_has_ended();
}

result<> worker::note_variable_access(client_session& session) {
  result<> noted;
  m_dispatcher->call([&] {
    session.note_program_use();
    if (!session.is_running()) noted = session_has_ended();
  });
  return noted;
}

void worker::accept(client_session& session, const v1::EntryBatch& batch) {
  m_dispatcher->call([&] {
    for (const std::string& entry : batch.entries()) m_dispatcher->accept(session, entry);
  });
}

void worker::keep_watch() {
  const retirement_cause cause = m_watchdog.watch();
  spdlog::log(cause.was_ordered ? spdlog::level::debug : spdlog::level::warn, "retiring, as {}", cause.details);
  internal::Report progress;
  progress.set_retiring(cause.reason);
  if (!hand_over({cause, m_drain_time, [this, progress] { report(progress); }}, *m_dispatcher, m_watchdog)) {
    spdlog::error("the dispatch thread is stuck in the driver, so not every session could be handed over");
    std::_Exit(EXIT_FAILURE);
  }
  const common::clock::duration grace = cause.was_ordered ? 1s : 100ms;
  std::promise<void> reported;
  m_dispatcher->post([&] {
    m_dispatcher->report_sessions(true);
    m_background.put([&] { reported.set_value(); });
  });
  reported.get_future().wait_for(grace);
  leave(grace);
}

void worker::leave(common::clock::duration grace) {
  std::promise<void> released;
  m_dispatcher->post([&] { m_dispatcher->stop(released); });
  released.get_future().wait_for(grace);
  // Threads of the driver and of gRPC are still running, so nothing is destroyed.
  std::_Exit(EXIT_SUCCESS);
}

}  // namespace clmux::server
