#include "server/supervisor/administration.hpp"

#include <spdlog/spdlog.h>

#include "common/text.hpp"
#include "common/wire_error.hpp"

namespace clmux::supervisor {
namespace {

using common::error_code;
using common::fail;
using common::printable;
using common::result;
using common::session_id;

constexpr std::chrono::seconds answer_time{2};

template <typename Reply>
Reply refusal(const common::error& cause) {
  Reply reply;
  common::to_wire(cause, *reply.mutable_error());
  return reply;
}

bool may_see(const peer& viewer, const tenancy& key) { return !key.uid || viewer.oversees(*key.uid); }

result<limit_change> parse_change(const v1::LimitText& text) {
  const limit_key* key = find_limit_key(text.key());
  if (key == nullptr) {
    std::string names;
    for (const limit_key& each : limit_keys()) names += fmt::format("{}{}", names.empty() ? "" : ", ", each.name);
    return fail(error_code::invalid, "there is no limit `{}`: use one of {}", printable(text.key()), names);
  }
  if (text.value() == "default") return limit_change{key};
  const auto value = parse_quantity(text.value(), key->allowed);
  if (value) return limit_change{key, *value};
  std::string example{key->example};
  std::erase(example, ' ');
  return fail(error_code::invalid, "`{}` is \"{}\" but must be {}, as in `{}={}`", key->name, printable(text.value()),
              value.error().message, key->name, example);
}

std::string target_text(const v1::Target& target) {
  if (target.has_pid()) return fmt::format("process {}", target.pid());
  if (target.has_session()) return fmt::format("session {}", target.session());
  return target.has_uid() ? fmt::format("user {}", target.uid()) : "the node";
}

}  // namespace

v1::Totals administration::totals() const {
  v1::Totals totals;
  for (const auto& each : m_pool.workers()) {
    totals.set_workers(totals.workers() + 1);
    totals.set_sessions(totals.sessions() + each.process.sessions().size());
  }
  return totals;
}

void administration::get_status(const peer& viewer, const v1::GetStatusRequest&, const delivery<v1::Status>& deliver) {
  std::vector<worker*> visible;
  for (const auto& each : m_pool.workers()) {
    if (may_see(viewer, each.key)) visible.push_back(&each.process);
  }
  after_census(visible, [this, viewer, deliver](std::uint64_t census) { deliver(describe(viewer, census)); });
}

v1::Status administration::describe(const peer& viewer, std::uint64_t census) const {
  v1::Status status;
  for (const auto& [key, counted] : m_pool.workers()) {
    if (!may_see(viewer, key)) continue;
    v1::WorkerStatus& entry = *status.add_workers();
    entry.set_pid(static_cast<std::uint32_t>(counted.pid()));
    entry.set_device(key.device);
    if (key.uid) entry.set_uid(*key.uid);
    entry.set_label(key.label);
    if (counted.confinement()) *entry.mutable_confinement() = *counted.confinement();
    // An answer to a later census serves every earlier one.
    entry.set_responding(counted.census().number() >= census);
    if (entry.responding()) *entry.mutable_usage() = counted.census().worker();
    for (const auto& [session, account] : counted.sessions()) {
      if (!viewer.oversees(account.status.uid())) continue;
      v1::SessionStatus& line = *status.add_sessions() = account.status;
      const auto usage = counted.census().sessions().find(common::raw(session));
      if (entry.responding() && usage != counted.census().sessions().end()) *line.mutable_usage() = usage->second;
    }
  }
  std::sort(status.mutable_sessions()->pointer_begin(), status.mutable_sessions()->pointer_end(),
            [](const auto* left, const auto* right) { return left->id() < right->id(); });
  return status;
}

result<std::vector<administration::found_session>> administration::find_sessions(const peer& viewer,
                                                                                 const v1::Target& target) const {
  if (!target.has_pid() && !target.has_session()) return fail(error_code::invalid, "name a process or a session");
  std::vector<found_session> found;
  for (const auto& each : m_pool.workers()) {
    for (const auto& [session, account] : each.process.sessions()) {
      // Every client from outside the daemon's PID namespace has the pid 0.
      const bool named = target.has_pid() ? target.pid() != 0 && account.status.pid() == target.pid()
                                          : account.status.id() == target.session();
      if (named && viewer.oversees(account.status.uid())) found.push_back({&each.process, &account});
    }
  }
  std::sort(found.begin(), found.end(),
            [](const auto& left, const auto& right) { return left.account->status.id() < right.account->status.id(); });
  if (!found.empty()) return found;
  return fail(error_code::invalid, "there is no {}{}: choose one that `clmuxctl status` lists",
              target.has_pid() ? "session of " : "", target_text(target));
}

result<v1::Limits> administration::apply(const peer& author, const v1::ChangeLimitsRequest& request) {
  std::vector<limit_change> changes;
  for (const v1::LimitText& text : request.changes()) {
    const auto change = parse_change(text);
    if (!change) return common::pass_on(change);
    changes.push_back(*change);
  }

  const v1::Target& target = request.target();
  limit_holder shown;
  if (target.has_uid()) {
    if (!author.oversees(target.uid())) {
      return fail(error_code::permission_denied, "only an administrator may see or change another user's limits");
    }
    shown.user = target.uid();
  } else if (target.has_pid() || target.has_session()) {
    const auto found = find_sessions(author, target);
    if (!found) return common::pass_on(found);
    shown = found->front().account->holder;
  }
  if (changes.empty()) return m_limits.of(shown);

  limit_holder holder = shown;
  if (target.has_pid() && holder.process->started) holder.place.reset();
  if (const auto changed = m_limits.change(holder, changes, author); !changed) return common::pass_on(changed);
  for (const auto& [key, value] : changes) {
    spdlog::info("user {} set `{}` to {} for {}", author.uid, key->name,
                 value ? quantity_text(*value, key->allowed) : "its default", target_text(target));
  }
  // Only a change adds to the policy, so this is often enough to bound it.
  std::set<process_id> attached;
  for (const auto& each : m_pool.workers()) {
    for (const auto& [session, account] : each.process.sessions()) attached.insert(account.holder.process.value());
  }
  m_limits.forget_departed(attached);
  return m_limits.of(shown);
}

void administration::change_limits(const peer& author, const v1::ChangeLimitsRequest& request,
                                   const delivery<v1::ChangeLimitsReply>& deliver) {
  const auto limits = apply(author, request);
  if (!limits) return deliver(refusal<v1::ChangeLimitsReply>(limits.error()));
  v1::ChangeLimitsReply reply;
  *reply.mutable_limits() = *limits;
  for (const limit_key& key : limit_keys()) {
    v1::LimitText& text = *reply.add_texts();
    text.set_key(std::string{key.name});
    text.set_value(quantity_text(key.get(*limits).value(), key.allowed));
  }
  if (request.changes().empty()) return deliver(reply);
  std::vector<worker*> affected;
  for (const auto& each : m_pool.workers()) {
    if (may_see(author, each.key) && each.process.update_limits(m_limits)) affected.push_back(&each.process);
  }
  after_census(affected, [reply, deliver](std::uint64_t) { deliver(reply); });
}

void administration::end_sessions(const peer& author, const v1::EndSessionsRequest& request,
                                  const delivery<v1::EndSessionsReply>& deliver) {
  const auto refuse = [deliver](const common::error& cause) { deliver(refusal<v1::EndSessionsReply>(cause)); };
  const auto found = find_sessions(author, request.target());
  if (!found) return refuse(found.error());
  // A session that is handed over would come back.
  if (std::any_of(found->begin(), found->end(), [](const found_session& each) { return !each.host->is_serving(); })) {
    return refuse({error_code::runtime, "the session's worker is being replaced: try again in a moment"});
  }
  std::vector<session_id> sessions;
  for (const auto& [host, account] : *found) {
    const v1::SessionStatus& status = account->status;
    spdlog::info("user {} ended session {} of process {} ({})", author.uid, status.id(), status.pid(),
                 printable(status.name()));
    host->end_session(
        sessions.emplace_back(session_id{status.id()}),
        {error_code::device_lost, fmt::format("user {} ended this session with `clmuxctl end`", author.uid)});
  }
  const auto laggard = [this, sessions]() -> const worker* {
    for (const auto& each : m_pool.workers()) {
      for (const session_id session : sessions) {
        if (each.process.sessions().contains(session)) return &each.process;
      }
    }
    return nullptr;
  };
  await([laggard] { return laggard() == nullptr; },
        [laggard, deliver, refuse] {
          const worker* late = laggard();
          if (late == nullptr) return deliver({});
          refuse({error_code::runtime,
                  fmt::format("worker {} is not responding, and will end the session when it does", late->pid())});
        });
}

void administration::after_census(const std::vector<worker*>& asked, const std::function<void(std::uint64_t)>& finish) {
  const std::uint64_t number = ++m_last_census;
  std::set<pid_t> awaited;
  for (worker* each : asked) {
    if (!each->is_staying()) continue;
    each->ask_census(number);
    awaited.insert(each->pid());
  }
  const auto is_done = [this, number, awaited] {
    const auto workers = m_pool.workers();
    return std::none_of(workers.begin(), workers.end(), [&](const worker_pool::member& each) {
      return awaited.contains(each.process.pid()) && each.process.is_serving() &&
             each.process.census().number() < number;
    });
  };
  await(is_done, [finish, number] { finish(number); });
}

void administration::await(std::function<bool()> is_done, task finish) {
  if (is_done()) return finish();
  const auto call = m_pending.insert(m_pending.end(), {std::move(is_done), std::move(finish)});
  call->deadline = m_loop.after(answer_time, [this, call] {
    call->finish();
    m_pending.erase(call);
  });
}

void administration::review() {
  for (auto call = m_pending.begin(); call != m_pending.end();) {
    const bool done = call->is_done();
    if (done) call->finish();
    call = done ? m_pending.erase(call) : std::next(call);
  }
}

}  // namespace clmux::supervisor
