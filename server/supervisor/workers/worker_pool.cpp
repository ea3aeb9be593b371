#include "server/supervisor/workers/worker_pool.hpp"

#include <algorithm>

#include <spdlog/spdlog.h>

#include "common/base/text.hpp"
#include "common/protocol/grant_uids.hpp"
#include "server/supervisor/accept/descriptor_budget.hpp"

namespace clmux::supervisor {

using common::error_code;
using common::fail;
using common::result;

namespace {

/// Both ends of its socket, and perhaps its user's ledger.
constexpr std::size_t descriptors_for_worker = 3;

std::vector<std::string> ids_of(const std::vector<device_plan>& plans) {
  std::vector<std::string> ids(plans.size());
  std::ranges::transform(plans, ids.begin(), [](const device_plan& plan) { return plan.start.device().id(); });
  return ids;
}

}  // namespace

worker_pool::worker_pool(event_loop& loop, std::vector<device_plan> plans, const limit_policy& limits,
                         std::chrono::milliseconds idle_timeout, task on_change)
    : m_on_change{std::move(on_change)},
      m_commons{loop, limits, idle_timeout, [this] { schedule_review(); }, {accounts{loop, ids_of(plans)}}} {
  for (device_plan& plan : plans) m_devices.push_back({std::move(plan)});
  m_commons.on_report = std::bind_front(&worker_pool::read_report, this);
  m_commons.on_crash = std::bind_front(&worker_pool::set_suspects_apart, this);
  m_commons.on_suspects = [this] {
    for (auto& [key, home] : m_domains) home.update_suspects();
  };
  m_commons.awaits_slabs = [this](const client& waiting) {
    return std::ranges::any_of(m_domains, [&](const auto& each) {
      return each.first.first.device == waiting.attach.device() && each.second.is_about_to_orphan(waiting.who);
    });
  };
  m_commons.take_spare = [this](const tenancy& home) {
    const auto found = m_domains.find({home.with_role(worker_role::spare), {}});
    return found != m_domains.end() ? found->second.give_up_spare() : nullptr;
  };
}

void worker_pool::attach(caller from, v1::Hello::Attach request) {
  client newcomer{std::move(from), std::move(request), common::session_id{++m_last_session}};
  newcomer.identify();
  if (m_commons.absent.is_ended(holder_of(newcomer))) return newcomer.refuse(ended_for_good());
  const uid_t user = newcomer.who.uid;
  device_state& device = m_devices.at(newcomer.attach.device());
  domain_key key{{newcomer.attach.device()}, {}};
  if (device.plan.domains != isolation::shared) {
    key.first.uid = newcomer.who.worker_uid();
    key.first.label = newcomer.attach.label();
  }
  if (device.plan.domains == isolation::session) key.second = newcomer.session;
  const domain_key usual = key;
  m_moves.route(newcomer, key);
  if (key.first.is_apart() && !make_room_for_worker(key, newcomer.who)) {
    m_moves.end_separation(holder_of(newcomer));
    newcomer.moved_because.clear();
    m_moves.route(newcomer, key = usual);
  }

  const bool needs_worker = lacks_worker(key);
  const v1::Limits limits = m_commons.limits.of({user});
  result<> admitted = device.check_open(device.drained != drain::no &&
                                        (is_returning(newcomer.who) || device.incumbents.contains(newcomer.process)));
  if (admitted) admitted = device.check_user(user);
  if (admitted) admitted = check_descriptors(newcomer, needs_worker);
  if (admitted) admitted = check_sessions(newcomer.who, limits.user_sessions());
  if (admitted) admitted = make_room_for_worker(key, newcomer.who);
  if (!admitted) return newcomer.refuse(admitted.error());
  const limit_holder who = holder_of(newcomer);
  const common::session_id session = newcomer.session;
  domain_at(key).attach(std::move(newcomer));
  m_moves.note_arrival(who, session);
}

domain& worker_pool::domain_at(const domain_key& key) {
  return m_domains.try_emplace(key, m_commons, m_devices.at(key.first.device), key).first->second;
}

bool worker_pool::lacks_worker(const domain_key& key) const {
  const auto home = m_domains.find(key);
  return home == m_domains.end() || !home->second.is_occupied();
}

void worker_pool::read_report(domain& source, const internal::Report& report, common::descriptor attachment) {
  using common::session_id;
  const worker& sender = *source.current();
  const internal::NameRelease& released = report.release_name();
  // A CPU's kernel can forge reports, so each counts only for the worker's own sessions.
  const auto is_own = [&](std::uint64_t session) { return sender.sessions().contains(session_id{session}); };
  const auto holder = [&](std::uint64_t session) { return sender.sessions().at(session_id{session}).holder; };
  switch (report.report_case()) {
    case internal::Report::kRequest: return serve_request(source, report.request(), std::move(attachment));
    case internal::Report::kReleaseName:
      return m_commons.names.release({session_id{released.session()}, released.request()}, sender.pid());
    case internal::Report::kSessionEnded:
      if (is_own(report.session_ended())) m_commons.slabs.release_session(session_id{report.session_ended()});
      return m_commons.names.release_session(session_id{report.session_ended()}, sender.pid());
    case internal::Report::kKeepSlab:
      if (const std::uint64_t session = report.keep_slab().session(); is_own(session))
        m_commons.slabs.keep(holder(session), report.keep_slab(), std::move(attachment));
      return;
    case internal::Report::kSlabsSaved:
      if (is_own(report.slabs_saved())) m_commons.slabs.release_session(session_id{report.slabs_saved()});
      return;
    case internal::Report::kReclaimed:
      if (is_own(report.reclaimed())) m_commons.slabs.release_orphans(holder(report.reclaimed()));
      return;
    case internal::Report::kSessionMoved:
      if (is_own(report.session_moved())) m_moves.note_departure(session_id{report.session_moved()});
      return;
    case internal::Report::kSessionStays:
      if (is_own(report.session_stays())) m_moves.cancel(session_id{report.session_stays()});
      return;
    default: return;
  }
}

void worker_pool::serve_request(domain& source, const internal::Request& request, common::descriptor attachment) {
  worker& asker = *source.current();
  const auto open = asker.sessions().find(common::session_id{request.session()});
  if (open == asker.sessions().end())
    return asker.answer(request.number(), fail(error_code::device_lost, "the session has ended"));
  if (request.has_move()) {
    // A worker that is leaving hands the session over, where a refusal would fail its launch.
    const result<> begun = asker.is_staying() ? begin_move(source, open->second, request) : result<>{};
    if (!begun) asker.answer(request.number(), common::pass_on(begun));
    return;
  }
  if (request.has_claim_slab())
    return asker.answer(request.number(),
                        m_commons.slabs.reclaim(open->second.holder, open->first, request.claim_slab()));
  if (request.has_release_slab()) {
    m_commons.slabs.release(open->first, request.release_slab());
    return asker.answer(request.number(), {});
  }
  const auto& [served, own_session] = source.key();
  const published_names::scope within{served.home(), served.is_apart() ? common::session_id{} : own_session,
                                      open->second.status.uid()};
  if (request.has_find_name())
    return asker.answer(request.number(), worker::granted{m_commons.names.find(within, request.find_name())});
  // A mover that publishes a name afresh has let go of the buffer that it was kept for.
  if (request.claim_name().exclusive()) m_moves.note_claim(open->first, request.claim_name().name());
  const result<> claimed = m_commons.names.add_claim(within, {open->first, request.number()}, asker.pid(),
                                                     request.claim_name(), std::move(attachment));
  if (claimed) m_moves.note_claim(open->first, request.claim_name().name());
  asker.answer(request.number(), claimed ? worker::reply{} : common::pass_on(claimed));
}

result<> worker_pool::begin_move(domain& source, const worker::account& mover, const internal::Request& request) {
  auto destination = destination_of(source.key(), request);
  if (!destination) return common::pass_on(destination);
  auto& [key, reason] = *destination;
  if (lacks_worker(key) && !may_open(descriptors_for_worker, claim::newcomer))
    return tl::unexpected{descriptor_shortage()};
  if (auto room = make_room_for_worker(key, {mover.holder.process->pid, mover.status.uid()}); !room) return room;
  m_moves.begin(source, request, domain_at(key), std::move(reason));
  return {};
}

result<std::pair<domain_key, std::string>> worker_pool::destination_of(const domain_key& from,
                                                                       const internal::Request& request) const {
  const tenancy& served = from.first;
  const common::session_id mover{request.session()};
  const bool can_leave = served.role == worker_role::shared && m_devices.at(served.device).plan.can_set_apart();
  const server::program_hash program{request.move().program()};
  std::string reason = request.move().reason().substr(0, longest_report_text);
  std::optional<domain_key> to;
  switch (request.move().cause()) {
    case internal::Move::CAUSE_OBSTACLE:
      // That back end runs whatever the device's compiler builds.
      if (!served.backend) to.emplace(from).first.backend = internal::BACKEND_OPENCL;
      break;
    case internal::Move::CAUSE_SUSPECT:
      reason = m_commons.suspected.case_against(served, program);
      if (can_leave && !reason.empty()) to = {served.with_role(worker_role::suspect, program), mover};
      break;
    case internal::Move::CAUSE_LONG_KERNELS:
      if (can_leave) to = {served.with_role(worker_role::long_kernels), mover};
      break;
    default:
      if (served.role == worker_role::suspect) to = {served.with_role(worker_role::shared), {}};
  }
  if (!to) return fail(error_code::feature_not_supported, "no other worker could serve it better");
  return std::pair{std::move(*to), std::move(reason)};
}

/// Sends the sessions that were running suspects straight to their own workers, so that they need not make their
/// objects in the shared worker first.
void worker_pool::set_suspects_apart(const domain& crashed, const worker::departure& left) {
  const tenancy& served = crashed.key().first;
  for (const auto& [who, program] : left.running) {
    std::string reason = m_commons.suspected.case_against(served, program);
    if (reason.empty()) continue;
    spdlog::info("process {} gets a worker of its own, as {}", who.process->pid, common::printable(reason));
    m_moves.place(who, {served.with_role(worker_role::suspect, program), common::session_id{++m_last_session}},
                  std::move(reason));
  }
}

void worker_pool::review_spares() {
  // By their `home`, with whether any of their workers is still starting.
  std::map<tenancy, bool> wanted;
  // A crash empties a domain until its clients come back, which is just when the spare is needed.
  for (const auto& [home, timer] : m_commons.spares.troubled()) {
    if (m_devices.at(home.device).plan.spare_worker.value_or(true)) wanted.emplace(home, false);
  }
  for (const auto& [key, each] : m_domains) {
    if (key.first.role == worker_role::spare || !each.is_occupied()) continue;
    const tenancy home = key.first.home();
    if (m_devices.at(home.device).plan.spare_worker.value_or(wanted.contains(home)))
      wanted[home] |= each.current() != nullptr && !each.current()->ready_at();
  }
  std::erase_if(wanted, [&](const auto& each) {
    const device_state& device = m_devices.at(each.first.device);
    // A spare's context would take device memory that no grant's limit counts.
    return m_stopping || device.drained != drain::no || device.plan.is_board() ||
           common::is_grant_uid(each.first.uid.value_or(0));
  });

  for (auto& [key, each] : m_domains) {
    if (key.first.role == worker_role::spare && each.is_occupied() && !wanted.contains(key.first.home()))
      each.current()->dismiss();
  }
  for (const auto& [home, is_starting] : wanted) {
    const domain_key key{home.with_role(worker_role::spare), {}};
    if (is_starting || !lacks_worker(key) || m_commons.spares.is_recovering(home) ||
        m_commons.failures.awaits_recovery(key.first) || !may_open(descriptors_for_worker, claim::newcomer))
      continue;
    const worker_count others = count_beside(key, {});
    if (others.busy + others.idle.size() < m_commons.limits.of({home.uid}).user_workers()) domain_at(key).keep_spare();
  }
}

bool worker_pool::is_returning(const peer& who) const {
  return m_commons.history.has_left_behind(who) || m_moves.is_moving(who) ||
         std::ranges::any_of(m_domains, [&](const auto& each) { return each.second.is_displacing(who); });
}

result<> worker_pool::check_descriptors(const client& newcomer, bool needs_worker) const {
  const auto fits = [&](claim kind) {
    return may_keep(newcomer.connection, kind) && may_open(needs_worker ? descriptors_for_worker : 0, kind) &&
           std::all_of(newcomer.attachments.begin(), newcomer.attachments.end(),
                       [&](const common::descriptor& each) { return may_keep(each, kind); });
  };
  if (fits(claim::newcomer)) return {};
  if (is_returning(newcomer.who) && fits(claim::returning_client)) return {};
  return tl::unexpected{descriptor_shortage()};
}

std::size_t worker_pool::count_sessions(uid_t user) const {
  std::size_t count = 0;
  for (const auto& [key, home] : m_domains) count += home.count_sessions(user);
  return count;
}

result<> worker_pool::check_sessions(const peer& who, std::uint64_t most) const {
  const uid_t user = who.uid;
  const std::size_t count = count_sessions(user);
  // A newcomer may have taken the place of a client that was between two workers.
  if (count < most || (count / 2 < most && is_returning(who))) return {};
  return fail(
      error_code::limit_exceeded,
      "user {} has {} sessions, and the daemon's `user_sessions` is {}: run fewer programs at once, or have the "
      "limit raised",
      user, count, most);
}

worker_pool::worker_count worker_pool::count_beside(const domain_key& key, const peer& caller) const {
  worker_count found;
  for (const auto& [other, home] : m_domains) {
    if (other.first.uid != key.first.uid || other == key) continue;
    const worker* current = home.current();
    if (const auto since = home.idle_since()) {
      found.idle.emplace(*since, home.current());
    } else if (home.is_occupied() ||
               (current != nullptr && !current->sessions().empty() && !home.is_displacing(caller))) {
      // A worker on its way out keeps its place for its own clients.
      ++found.busy;
    }
  }
  return found;
}

result<> worker_pool::make_room_for_worker(const domain_key& key, const peer& caller) {
  if (!lacks_worker(key) || !(key.first.uid || key.first.is_apart())) return {};
  const std::uint64_t most = m_commons.limits.of({caller.uid}).user_workers();
  auto [busy, idle] = count_beside(key, caller);
  // A session that is set apart could also share, so it leaves places for the shared worker and for other labels.
  std::size_t kept = 0;
  if (key.first.is_apart()) {
    const auto shared = m_domains.find({key.first.home(), {}});
    const bool is_counted = shared != m_domains.end() && shared->second.is_occupied() && !shared->second.idle_since();
    // A grant may have few places, and one must remain for a move to the other back end.
    kept = std::max<std::uint64_t>(most / 4, common::is_grant_uid(caller.uid) ? 1 : 0) + (is_counted ? 0 : 1);
  }
  if (busy + kept >= most) {
    return fail(error_code::limit_exceeded,
                "user {} has {} workers in use, and the daemon's `user_workers` is {}: run programs under fewer labels "
                "(CLMUX_DOMAIN) or on fewer devices at once, or have the limit raised",
                caller.uid, busy, most);
  }
  // The domain's own spare becomes the new worker.
  const auto spare = m_domains.find({key.first.home().with_role(worker_role::spare), {}});
  if (spare != m_domains.end() && !key.first.backend)
    std::erase_if(idle, [&](const auto& each) { return each.second == spare->second.current(); });
  for (; busy + idle.size() >= most; idle.erase(idle.begin())) idle.begin()->second->dismiss();
  return {};
}

std::vector<worker_pool::member> worker_pool::workers() const {
  std::vector<member> all;
  for (const auto& [key, home] : m_domains) {
    if (home.current() != nullptr) all.push_back({key.first, *home.current()});
  }
  return all;
}

std::vector<bool> worker_pool::health() const {
  std::vector<bool> fit(m_devices.size());
  if (m_stopping) return fit;
  for (std::uint32_t device = 0; device < fit.size(); ++device) fit[device] = !m_commons.failures.holds_back(device);
  for (const auto& [key, home] : m_domains) {
    if (home.is_recovering()) fit[key.first.device] = false;
  }
  for (const auto& [key, home] : m_domains) {
    if (home.current() != nullptr && home.current()->is_serving()) fit[key.first.device] = true;
  }
  for (std::uint32_t device = 0; device < fit.size(); ++device)
    fit[device] = fit[device] && m_devices[device].drained == drain::no;
  return fit;
}

void worker_pool::reap() {
  // Spares come first, so that no other domain takes one that has died.
  for (const bool spares : {true, false}) {
    for (auto& [key, home] : m_domains) {
      if ((key.first.role == worker_role::spare) == spares) home.reap();
    }
  }
  // These clients may have waited for another domain's worker to go.
  for (auto& [key, home] : m_domains) {
    if (home.has_waiting_clients()) home.proceed();
  }
}

void worker_pool::set_drained(std::uint32_t device, drain drained, std::set<process_id> incumbents) {
  m_devices.at(device).drained = drained;
  m_devices.at(device).incumbents = std::move(incumbents);
  for (auto& [key, home] : m_domains) {
    if (key.first.device != device || home.current() == nullptr) continue;
    if (drained == drain::everyone) home.current()->retire("an administrator drained its device");
    home.proceed();
  }
  schedule_review();
}

std::set<process_id> worker_pool::users_of(std::uint32_t device) {
  std::set<process_id> found = m_devices.at(device).incumbents;
  std::erase_if(found, [](const process_id& each) { return each.has_exited(); });
  for (const auto& [key, host] : workers()) {
    if (key.device != device) continue;
    for (const auto& [session, account] : host.sessions()) found.insert(account.holder.process.value());
  }
  for (const auto* each : absent().find([&](const limit_holder& who) { return who.place->first == device; }))
    found.insert(each->who.process.value());
  return found;
}

void worker_pool::release(worker& unwanted) {
  unwanted.release();
  for (auto& [key, home] : m_domains) {
    if (home.current() != &unwanted) continue;
    m_commons.spares.forget(key.first);
    home.proceed();
  }
}

void worker_pool::forget(uid_t grant) {
  for (const member& each : workers()) each.process.forget(grant);
  for (device_state& device : m_devices) {
    if (device.sole_user == grant) device.sole_user.reset();
  }
}

void worker_pool::stop_recording(const peer& viewer) {
  if (!m_commons.watchers.traces.stop(viewer)) return;
  for (const member& each : workers()) each.process.update_tracing();
}

void worker_pool::stop(bool has_successor) {
  m_stopping = true;
  m_commons.has_successor = has_successor;
  for (auto& [key, home] : m_domains) home.stop();
  schedule_review();
}

void worker_pool::schedule_review() {
  if (std::exchange(m_review_due, true)) return;
  m_commons.loop.post([this] {
    m_review_due = false;
    m_moves.review();
    review_spares();
    std::erase_if(m_domains, [](const auto& each) { return each.second.is_empty(); });
    m_on_change();
  });
}

}  // namespace clmux::supervisor
