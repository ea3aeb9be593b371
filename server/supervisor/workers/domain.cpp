#include "server/supervisor/workers/domain.hpp"

#include <spdlog/spdlog.h>

#include "common/base/text.hpp"
#include "common/protocol/grant_uids.hpp"

namespace clmux::supervisor {
namespace {

using common::clock;
using common::error_code;
using manner = worker::departure::manner;

constexpr std::chrono::seconds start_time{90};
constexpr unsigned max_missed_workers = 3;

/// Root's `clmuxctl doctor` leaves nothing that another user must be kept from, so it does not claim a device.
bool is_harmless(const client& served) { return served.who.uid == 0 && served.attach.probe(); }

bool is_held_by(const limit_holder& holder, const peer& caller) {
  return holder.user == caller.uid && holder.process->pid == caller.pid;
}

}  // namespace

void domain_commons::turn_away(const caller& guest) const {
  // The service manager holds no grant's socket.
  if (has_successor && !guest.who.grant) return;
  v1::Welcome welcome;
  welcome.set_expects_successor(guest.who.grant != nullptr);
  guest.refuse({error_code::daemon_unavailable, "the clmux daemon is stopping: try again once it is back"}, welcome);
}

bool domain::is_recovering() const { return m_replacing || (m_worker && m_worker->is_failing()); }

std::optional<clock::time_point> domain::idle_since() const {
  if (m_key.first.role == worker_role::spare && is_occupied()) return clock::time_point::min();
  if (m_idle_timer && m_worker->is_serving()) return m_idle_since;
  return std::nullopt;
}

std::size_t domain::count_sessions(uid_t user) const {
  const std::size_t open = m_worker && m_worker->is_staying() ? m_worker->sessions().size() : 0;
  if (m_key.first.uid == user) return open + m_waiting.size();
  // Several grants may share a worker, under a uid that is none of theirs.
  if (m_key.first.uid && !(common::is_grant_uid(*m_key.first.uid) && common::is_grant_uid(user))) return 0;
  std::size_t count = 0;
  for (const client& each : m_waiting) count += each.who.uid == user ? 1 : 0;
  if (open == 0) return count;
  for (const auto& [session, account] : m_worker->sessions()) count += account.holder.user == user ? 1 : 0;
  return count;
}

bool domain::is_displacing(const peer& caller) const {
  if (!m_worker || m_worker->is_staying()) return false;
  return std::ranges::any_of(m_worker->sessions(),
                             [&](const auto& each) { return is_held_by(each.second.holder, caller); });
}

bool domain::is_about_to_orphan(const peer& caller) const {
  if (!m_worker || m_worker->is_staying()) return false;
  return std::ranges::any_of(m_worker->sessions(), [&](const auto& each) {
    return is_held_by(each.second.holder, caller) && m_commons.slabs.has_slabs(each.first);
  });
}

void domain::attach(client newcomer) {
  m_waiting.push_back(std::move(newcomer));
  need_worker();
}

void domain::reserve(common::session_id mover) {
  m_reservations.try_emplace(mover);
  need_worker();
}

std::optional<common::result<>> domain::reservation_of(common::session_id mover) const {
  const auto found = m_reservations.find(mover);
  return found != m_reservations.end() ? found->second : std::nullopt;
}

void domain::cancel_reservation(common::session_id mover) {
  if (m_reservations.erase(mover) == 0) return;
  if (!is_awaited()) forget_waiting();
  proceed();
}

bool domain::is_awaited() const {
  return !m_waiting.empty() || std::ranges::any_of(m_reservations, [](const auto& each) { return !each.second; });
}

void domain::settle_reservations(const common::result<>& outcome) {
  for (auto& [mover, known] : m_reservations) {
    if (!known) known = outcome;
  }
}

void domain::keep_spare() {
  if (!m_worker && !m_delay) start_worker();
}

std::unique_ptr<worker> domain::give_up_spare() {
  return m_worker && m_worker->is_staying() ? std::move(m_worker) : nullptr;
}

void domain::need_worker() {
  m_idle_timer = {};
  start_patience();
  if (!m_worker && !m_delay) start_worker();
  proceed();
}

void domain::start_worker() {
  m_delay = {};
  if (const auto open = m_device.check_open(true); !open) return refuse_waiting(open.error());
  m_replacing = m_commons.failures.awaits_recovery(m_key.first);
  if (const auto delay = m_commons.failures.delay(m_key.first); delay.count() > 0) {
    m_delay = m_commons.loop.after(delay, [this] {
      start_worker();
      m_commons.on_change();
    });
    return;
  }
  const auto on_report = [this](const internal::Report& report, common::descriptor attachment) {
    m_commons.on_report(*this, report, std::move(attachment));
  };
  const bool is_spare = m_key.first.role == worker_role::spare;
  if (!is_spare && !m_key.first.backend && (m_worker = m_commons.take_spare(m_key.first.home()))) {
    spdlog::info("spare worker {} for {} takes over", m_worker->pid(), m_device.text());
    m_worker->reassign(on_report, [this] { proceed(); });
    m_commons.spares.note_recovery(m_key.first);
    m_starting = true;
    return proceed();
  }
  internal::Start settings = m_device.plan.start;
  *settings.mutable_limits() = m_commons.limits.of({});
  if (m_key.first.uid) settings.set_uid(*m_key.first.uid);
  if (m_key.first.backend) settings.set_backend(*m_key.first.backend);
  settings.set_trial(!m_device.tried);
  auto started =
      worker::start(m_commons.loop, std::move(settings), m_commons.watchers, on_report, [this] { proceed(); });
  if (started) {
    m_worker = std::move(*started);
    m_starting = true;
    return spdlog::info("started {}worker {} for {}", is_spare ? "spare " : "", m_worker->pid(), m_device.text());
  }
  const auto cause = fmt::format("cannot start a worker for {}: {}", m_device.text(), started.error().message);
  spdlog::error(cause);
  note_failure(clock::now(), std::nullopt);
  const bool shortage = failed_as(started, common::condition::no_descriptors);
  refuse_waiting({shortage ? error_code::limit_exceeded : error_code::runtime, "the clmux daemon " + cause});
}

internal::Separation domain::separation() const {
  const tenancy& own = m_key.first;
  const std::vector<server::program_hash> programs = m_commons.suspected.in(own);
  internal::Separation rules;
  for (const server::program_hash each : programs) rules.add_suspects(common::raw(each));
  rules.set_is_apart(own.is_apart());
  rules.set_sends_back(own.role == worker_role::suspect && std::ranges::count(programs, own.suspect) == 0);
  return rules;
}

void domain::note_crash(const worker::departure& left) {
  const std::chrono::milliseconds term{m_commons.limits.of({}).suspect_time()};
  const bool has_suspects = m_device.plan.can_set_apart() && term.count() != 0 && !left.exit.is_from_outside;
  const bool has_new_suspect = has_suspects && m_commons.suspected.accuse(m_key.first, left.record, term);
  note_failure(m_worker->started_at(), m_worker->ready_at(), has_new_suspect && !m_key.first.is_apart());
  if (!m_worker->ready_at()) return handle_failed_start(left);
  m_commons.spares.note_crash(m_key.first);
  if (!has_suspects) return;
  m_commons.on_crash(*this, left);
  m_commons.on_suspects();
}

void domain::note_failure(clock::time_point started, std::optional<clock::time_point> ready, bool has_new_suspect) {
  const auto delay = m_commons.failures.note_failure(m_key.first, started, ready, has_new_suspect);
  if (delay.count() == 0) return;
  spdlog::warn("workers for {} keep failing, so the next one will start in {} ms", m_device.text(), delay.count());
}

void domain::proceed() {
  if (m_worker && m_worker->is_serving()) {
    if (std::exchange(m_starting, false)) {
      m_replacing = false;
      m_device.tried = true;
      if (!m_worker->confinement()->landlock()) m_device.lacks_landlock = true;
      m_device.note_backend(m_worker->backend());
      m_commons.failures.note_ready(m_key.first);
      m_worker->separate(separation());
    }
    settle_reservations({});
    hand_over_waiting();
    watch_idleness();
  }
  m_commons.on_change();
}

void domain::update_suspects() {
  if (m_worker && m_worker->is_serving()) m_worker->separate(separation());
  proceed();
}

void domain::hand_over_waiting() {
  // A process's slabs become orphans when its last worker is reaped, and only then can it claim them or give them up.
  const auto held = std::ranges::stable_partition(m_waiting, std::not_fn(std::cref(m_commons.awaits_slabs))).size();
  for (; m_waiting.size() > held; m_waiting.pop_front()) {
    const client& next = m_waiting.front();
    if (const auto allowed = m_device.check_user(next.who.uid); !allowed) {
      next.refuse(allowed.error());
      continue;
    }
    if (m_commons.absent.is_ended(holder_of(next))) {
      next.refuse(ended_for_good());
      continue;
    }
    if (!next.attach.reclaims()) m_commons.slabs.release_orphans(holder_of(next));
    const auto sent = m_worker->adopt(next, m_commons.limits, m_commons.memory);
    if (sent) m_commons.absent.note_return(holder_of(next));
    if (!sent) {
      // The client waits on, for room or for the next worker.
      if (failed_as(sent, common::condition::would_block) || !m_worker->is_serving()) return;
      next.refuse(
          {error_code::limit_exceeded,
           fmt::format("the clmux daemon cannot hand a client to its worker ({}): try again", sent.error().message)});
    } else if (const char* obstacle = m_device.obstacle_to_sharing();
               obstacle != nullptr && !m_device.sole_user && !is_harmless(next)) {
      m_device.sole_user = next.who.uid;
      spdlog::info("{} will serve only user {}, since {}: see `multi_user`", m_device.text(), next.who.uid, obstacle);
    }
  }
  if (held != 0) return;
  m_patience = {};
  m_retried = false;
}

void domain::watch_idleness() {
  if (!m_worker->sessions().empty() || is_wanted()) return;
  if (m_key.second != common::session_id{} || m_device.drained != drain::no || m_worker->is_released())
    return m_worker->dismiss();
  if (m_idle_timer || m_key.first.role == worker_role::spare) return;
  m_idle_since = clock::now();
  m_idle_timer = m_commons.loop.after(m_commons.idle_timeout, [this] {
    m_worker->dismiss();
    m_commons.on_change();
  });
}

void domain::reap() {
  auto left = m_worker ? m_worker->reap() : std::nullopt;
  if (!left) return;
  log(*left);
  m_commons.absent.add(left->sessions);
  m_commons.names.release_worker(m_worker->pid());
  for (const auto& [session, account] : m_worker->sessions()) {
    account.has_moved ? m_commons.slabs.release_session(session) : m_commons.slabs.orphan(session, account.holder);
  }
  if (left->how == manner::failed) note_crash(*left);
  wait_again(std::move(left->unserved), left->record.ending);
  if (left->how != manner::dismissed && !left->record.users.empty()) m_commons.history.add(std::move(left->record));
  m_worker.reset();
  m_idle_timer = {};
  m_replacing = false;
  if (is_awaited()) start_worker();
  m_commons.on_change();
}

void domain::log(const worker::departure& left) const {
  const auto line =
      fmt::format("worker {} for {} {}", m_worker->pid(), m_device.text(), left.record.text({.administrator = true}));
  switch (left.how) {
    case manner::dismissed:
      return spdlog::log(left.exit.clean || !m_worker->ready_at() ? spdlog::level::info : spdlog::level::warn, line);
    case manner::handed_over: return spdlog::info("{}; sessions handed over: {}", line, left.sessions.size());
    case manner::failed: return spdlog::error("{}; sessions lost: {}", line, left.sessions.size());
  }
}

void domain::handle_failed_start(const worker::departure& left) {
  if (left.cause) return refuse_waiting(*left.cause);
  // A signal may have come from outside, and say nothing of the device.
  if (left.exit.signalled && is_awaited() && !std::exchange(m_retried, true)) return;
  refuse_waiting({error_code::device_lost,
                  fmt::format("the worker for {} {} while opening it: see the daemon's log, and check the device's "
                              "driver and the paths that `[confinement]` gives it",
                              m_device.text(), left.exit.text)});
}

void domain::wait_again(std::vector<client> unserved, const std::string& ending) {
  for (auto each = unserved.rbegin(); each != unserved.rend(); ++each) {
    if (m_stopping) {
      m_commons.turn_away(*each);
    } else if (each->missed_workers > max_missed_workers) {
      each->refuse(
          {error_code::device_lost,
           fmt::format("workers for {} keep leaving before they take a client, and the last {}: see the daemon's log",
                       m_device.text(), ending)});
    } else {
      m_waiting.push_front(std::move(*each));
      start_patience();
    }
  }
}

void domain::start_patience() {
  if (!m_patience) m_patience = m_commons.loop.after(start_time, [this] { give_up_waiting(); });
}

void domain::give_up_waiting() {
  const auto cause = fmt::format("the worker for {} was not ready in {} s: check the device and its driver",
                                 m_device.text(), start_time.count());
  spdlog::error(cause);
  refuse_waiting({error_code::device_lost, cause});
  if (m_worker && !m_worker->ready_at()) m_worker->kill("was killed for being slow to open it");
  proceed();
}

void domain::refuse_waiting(const common::error& cause) {
  for (const client& each : m_waiting) each.refuse(cause);
  settle_reservations(tl::unexpected{cause});
  forget_waiting();
}

void domain::forget_waiting() {
  m_waiting.clear();
  m_patience = {};
  m_delay = {};
  m_retried = false;
  if (!m_worker) m_replacing = false;
}

void domain::stop() {
  m_stopping = true;
  for (const client& each : m_waiting) m_commons.turn_away(each);
  m_reservations.clear();
  forget_waiting();
  m_idle_timer = {};
  if (m_worker) m_worker->retire("the daemon is stopping");
}

}  // namespace clmux::supervisor
