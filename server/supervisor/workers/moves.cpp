#include "server/supervisor/workers/moves.hpp"

#include <spdlog/spdlog.h>

#include "common/base/text.hpp"

namespace clmux::supervisor {
namespace {

using common::session_id;

constexpr std::chrono::seconds exit_check_interval{1};
/// How long a place is kept for a client whose exit cannot be seen.
constexpr std::chrono::minutes longest_unseen_absence{1};

/// A process that /proc does not show is identified by its user, its label and its pid, which may be 0. If another
/// process is mistaken for it, that one merely gets a worker that it did not need.
limit_holder across_sessions(limit_holder who) {
  who.process->only_session = {};
  return who;
}

std::string worker_text(const tenancy& served) {
  if (served.is_apart()) return "a worker of its own";
  return fmt::format("its domain's {} worker", served.backend ? backend_name(*served.backend) : "shared");
}

}  // namespace

void moves::begin(const domain& source, const internal::Request& request, domain& destination, std::string reason) {
  const session_id mover{request.session()};
  const worker::account& open = source.current()->sessions().at(mover);
  // Its Hello may have overtaken the report of an earlier handover.
  if (const auto earlier = awaiting(open.holder); earlier && open.holder.process->pid != 0) finish(*earlier);
  m_moves.emplace(mover, move{.who = open.holder,
                              .process_name = open.status.name(),
                              .reason = std::move(reason),
                              .from = source.key(),
                              .source = source.current()->pid(),
                              .to = destination.key(),
                              .request = request.number()});
  destination.reserve(mover);
}

void moves::note_departure(session_id mover) {
  const auto found = m_moves.find(mover);
  if (found == m_moves.end() || found->second.departed) return;
  move& subject = found->second;
  subject.departed = common::clock::now();
  m_commons.names.keep(mover);
  if (!subject.successor) m_commons.absent.add({subject.who});
}

void moves::cancel(session_id mover) {
  if (const auto found = m_moves.find(mover); found != m_moves.end() && !found->second.departed) finish(mover);
}

void moves::forbid(session_id mover) {
  if (const auto found = m_moves.find(mover); found != m_moves.end()) m_commons.absent.add_ended(found->second.who);
}

void moves::abandon(uid_t user) {
  for (auto& [mover, subject] : m_moves) subject.is_abandoned |= subject.who.user == user;
}

void moves::route(client& newcomer, domain_key& key) {
  const limit_holder who = holder_of(newcomer);
  if (const auto mover = awaiting(who)) {
    key = m_moves.at(*mover).to;
    if (key.first != key.first.home()) newcomer.moved_because = m_moves.at(*mover).reason;
    return;
  }
  const auto placed = m_placements.find(across_sessions(who));
  if (placed == m_placements.end()) return;
  const auto& [home, own_session] = placed->second.home;
  if (home.role == worker_role::suspect && m_commons.suspected.case_against(home, home.suspect).empty()) {
    end_separation(who);
    return route(newcomer, key);
  }
  key.first = home;
  if (home.is_apart()) key.second = own_session;
  newcomer.moved_because = placed->second.reason;
}

void moves::place(const limit_holder& who, const domain_key& home, std::string reason) {
  std::erase_if(m_placements, [](const auto& each) { return each.first.process->has_exited(); });
  m_placements.erase(across_sessions(who));
  if (home.first != home.first.home()) m_placements.emplace(across_sessions(who), placement{home, std::move(reason)});
}

void moves::end_separation(const limit_holder& who) {
  const auto placed = m_placements.find(across_sessions(who));
  if (placed != m_placements.end())
    place(who, {placed->second.home.first.with_role(worker_role::shared), {}}, "it needs that back end");
}

void moves::note_arrival(const limit_holder& who, session_id successor) {
  const auto mover = awaiting(who);
  if (!mover) return;
  move& subject = m_moves.at(*mover);
  subject.successor = successor;
  place(who, subject.to, subject.reason);
  spdlog::info("process {} ({}) moves from worker {} to {}, as {}", who.process->pid,
               common::printable(subject.process_name), subject.source, worker_text(subject.to.first),
               common::printable(subject.reason));
  if (domain* home = find_domain(subject.to)) home->cancel_reservation(*mover);
}

void moves::note_claim(session_id successor, const std::string& name) {
  for (const auto& [mover, subject] : m_moves) {
    if (subject.successor == successor) m_commons.names.release_kept(mover, name);
  }
}

bool moves::is_moving(const peer& caller) const {
  return std::ranges::any_of(m_moves, [&](const auto& each) {
    return each.second.who.user == caller.uid && each.second.who.process->pid == caller.pid;
  });
}

void moves::review() {
  for (auto next = m_moves.begin(); next != m_moves.end();) {
    auto& [mover, subject] = *next++;
    if (advance(mover, subject)) finish(mover);
  }
  // Without a pid no exit can be seen, so these last only as long as the worker.
  std::erase_if(m_placements, [&](const auto& each) {
    if (each.first.process->pid != 0) return false;
    const auto home = m_domains.lower_bound({each.second.home.first, {}});
    return home == m_domains.end() || home->first.first != each.second.home.first;
  });
  const bool any_absent =
      std::ranges::any_of(m_moves, [](const auto& each) { return each.second.departed && !each.second.successor; });
  m_next_review = any_absent ? m_commons.loop.after(exit_check_interval, m_commons.on_change) : watch{};
}

bool moves::advance(session_id mover, move& subject) {
  if (subject.successor) return has_settled(subject);
  if (subject.departed) {
    const process_id& process = subject.who.process.value();
    return subject.is_abandoned || m_commons.absent.is_ended(subject.who) || process.has_exited() ||
           (process.pid == 0 && common::clock::now() - *subject.departed > longest_unseen_absence);
  }
  worker* source = source_of(subject);
  if (source == nullptr) return true;
  const bool has_ended = !source->sessions().contains(mover);
  // A worker that is leaving gets no answer: it hands the session over, where a refusal would fail its launch.
  if (!subject.request || !source->is_staying()) return has_ended;

  const domain* home = find_domain(subject.to);
  std::optional<common::result<>> outcome = home != nullptr ? home->reservation_of(mover) : std::nullopt;
  if (has_ended) outcome = common::fail(common::error_code::device_lost, "the session has ended");
  if (!outcome) return false;
  source->answer(*subject.request, *outcome ? worker::reply{} : common::pass_on(*outcome));
  subject.request.reset();
  return !*outcome;
}

/// A client launches nothing until it has made all its objects again.
bool moves::has_settled(const move& subject) const {
  const domain* home = find_domain(subject.to);
  if (home == nullptr) return true;
  const worker* host = home->current();
  if (host == nullptr || !host->sessions().contains(subject.successor.value())) return !home->has_waiting_clients();
  return host->sessions().at(subject.successor.value()).status.usage().launches() != 0;
}

void moves::finish(session_id mover) {
  const auto over = m_moves.extract(mover);
  m_commons.names.release_kept(mover);
  if (domain* home = find_domain(over.mapped().to)) home->cancel_reservation(mover);
}

domain* moves::find_domain(const domain_key& key) const {
  const auto found = m_domains.find(key);
  return found != m_domains.end() ? &found->second : nullptr;
}

worker* moves::source_of(const move& subject) const {
  const domain* home = find_domain(subject.from);
  return home != nullptr && home->current() != nullptr && home->current()->pid() == subject.source ? home->current()
                                                                                                   : nullptr;
}

std::optional<session_id> moves::awaiting(const limit_holder& who) const {
  for (const auto& [mover, subject] : m_moves) {
    if (subject.request || subject.successor || across_sessions(subject.who) != across_sessions(who)) continue;
    // A client that is handed over with all the others must wait until their worker's memory has been freed.
    const worker* source = source_of(subject);
    if (subject.departed || (source != nullptr && source->is_staying())) return mover;
  }
  return std::nullopt;
}

}  // namespace clmux::supervisor
