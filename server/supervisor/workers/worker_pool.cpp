#include "server/supervisor/workers/worker_pool.hpp"

#include <algorithm>

#include "server/supervisor/accept/descriptor_budget.hpp"

namespace clmux::supervisor {

using common::error_code;
using common::fail;
using common::result;

namespace {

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
}

void worker_pool::attach(caller from, v1::Hello::Attach request) {
  client newcomer{std::move(from), std::move(request), common::session_id{++m_last_session}};
  newcomer.identify();
  if (m_commons.absent.is_ended(holder_of(newcomer))) return newcomer.refuse(ended_for_good());
  const uid_t user = newcomer.who.uid;
  device_state& device = m_devices.at(newcomer.attach.device());
  domain_key key{{newcomer.attach.device()}, {}};
  if (device.plan.domains != isolation::shared) {
    key.first.uid = user;
    key.first.label = newcomer.attach.label();
  }
  if (device.plan.domains == isolation::session) key.second = newcomer.session;

  const auto home = m_domains.find(key);
  const bool needs_worker = home == m_domains.end() || !home->second.is_occupied();
  const v1::Limits limits = m_commons.limits.of({user});
  result<> admitted = device.check_open(device.drained != drain::no &&
                                        (is_returning(newcomer.who) || device.incumbents.contains(newcomer.process)));
  if (admitted) admitted = device.check_user(user);
  if (admitted) admitted = check_descriptors(newcomer, needs_worker);
  if (admitted) admitted = check_sessions(newcomer.who, limits.user_sessions());
  if (admitted && needs_worker && key.first.uid)
    admitted = make_room_for_worker(key, newcomer.who, limits.user_workers());
  if (!admitted) return newcomer.refuse(admitted.error());
  m_domains.try_emplace(key, m_commons, device, key.first).first->second.attach(std::move(newcomer));
}

bool worker_pool::is_returning(const peer& who) const {
  return m_commons.history.has_left_behind(who) ||
         std::ranges::any_of(m_domains, [&](const auto& each) { return each.second.is_displacing(who); });
}

result<> worker_pool::check_descriptors(const client& newcomer, bool needs_worker) const {
  const auto fits = [&](claim kind) {
    // A worker needs both ends of its socket, and perhaps its user's ledger.
    return may_keep(newcomer.connection, kind) && may_open(needs_worker ? 3 : 0, kind) &&
           std::all_of(newcomer.attachments.begin(), newcomer.attachments.end(),
                       [&](const common::descriptor& each) { return may_keep(each, kind); });
  };
  if (fits(claim::newcomer)) return {};
  if (is_returning(newcomer.who) && fits(claim::returning_client)) return {};
  return tl::unexpected{descriptor_shortage()};
}

result<> worker_pool::check_sessions(const peer& who, std::uint64_t most) const {
  const uid_t user = who.uid;
  std::size_t count = 0;
  for (const auto& [key, home] : m_domains) count += home.count_sessions(user);
  // A newcomer may have taken the place of a client that was between two workers.
  if (count < most || (count / 2 < most && is_returning(who))) return {};
  return fail(
      error_code::limit_exceeded,
      "user {} has {} sessions, and the daemon's `user_sessions` is {}: run fewer programs at once, or have the "
      "limit raised",
      user, count, most);
}

result<> worker_pool::make_room_for_worker(const domain_key& key, const peer& caller, std::uint64_t most) {
  std::size_t busy = 0;
  std::multimap<common::clock::time_point, worker*> idle;
  for (const auto& [other, home] : m_domains) {
    if (other.first.uid != caller.uid || other == key) continue;
    const worker* current = home.current();
    if (const auto since = home.idle_since()) {
      idle.emplace(*since, home.current());
    } else if (home.is_occupied() ||
               (current != nullptr && !current->sessions().empty() && !home.is_displacing(caller))) {
      // A worker on its way out keeps its place for its own clients.
      ++busy;
    }
  }
  if (busy >= most) {
    return fail(error_code::limit_exceeded,
                "user {} has {} workers in use, and the daemon's `user_workers` is {}: run programs under fewer labels "
                "(CLMUX_DOMAIN) or on fewer devices at once, or have the limit raised",
                caller.uid, busy, most);
  }
  for (; busy + idle.size() >= most; idle.erase(idle.begin())) idle.begin()->second->dismiss();
  return {};
}

std::vector<worker_pool::member> worker_pool::workers() const {
  std::vector<member> all;
  for (const auto& [key, home] : m_domains) {
    if (home.current() != nullptr) all.push_back({home.key(), *home.current()});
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
  for (auto& [key, home] : m_domains) home.reap();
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
    if (home.current() == &unwanted) home.proceed();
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
    std::erase_if(m_domains, [](const auto& each) { return each.second.is_empty(); });
    m_on_change();
  });
}

}  // namespace clmux::supervisor
