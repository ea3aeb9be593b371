#include "server/supervisor/admin/administration.hpp"

#include <spdlog/spdlog.h>
#include <boost/algorithm/string/trim.hpp>

#include "common/base/text.hpp"
#include "common/protocol/device_filter.hpp"

namespace clmux::supervisor {
namespace {

using common::error_code;
using common::fail;
using common::printable;
using common::result;
using common::session_id;

constexpr std::chrono::seconds answer_time{2};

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

common::error only_for_administrators(std::string_view action) {
  return {error_code::permission_denied,
          fmt::format("only an administrator may {}: run this as root, or as a member of `admin_group`", action)};
}

result<std::string> find_one_device(const std::vector<device_state>& devices, const std::string& filter) {
  std::vector<std::string> picked;
  for (const device_state& device : devices) {
    const v1::Device& listed = device.plan.start.device();
    if (listed.id() == filter) return filter;
    if (common::matches(listed, filter)) picked.push_back(listed.id());
  }
  if (picked.size() == 1) return picked.front();
  return fail(error_code::invalid,
              "a grant is for one device, and {} {}: give --device an index from `clmuxctl devices`",
              filter.empty() ? "the node has" : fmt::format("`{}` picks", printable(filter)), picked.size());
}

result<v1::Grant> parse_grant(const v1::MakeGrantRequest& request, const std::vector<device_state>& devices) {
  constexpr std::size_t longest_name = 1024;
  if (request.name().empty() || request.name().size() > longest_name)
    return fail(error_code::invalid, "the grant's name has {} bytes: give it from 1 to {}", request.name().size(),
                longest_name);
  if (request.domain().size() > common::max_label_size)
    return fail(error_code::invalid, "the domain is longer than {} bytes: shorten it", common::max_label_size);
  v1::Grant wanted;
  wanted.set_name(request.name());
  wanted.set_domain(request.domain());
  for (const v1::LimitText& text : request.limits()) {
    const auto change = parse_change(text);
    if (!change) return common::pass_on(change);
    if (change->key->scope == limit_scope::node)
      return fail(error_code::invalid, "`{}` holds for the whole node: set it with `clmuxctl limit`",
                  change->key->name);
    change->key->set(*wanted.mutable_limits(), change->value);
  }
  if (!wanted.domain().empty() && wanted.limits().has_user_workers())
    return fail(error_code::invalid,
                "the grants of a domain share their workers: leave out `user_workers` or the domain");
  return find_one_device(devices, request.device()).map([&](const std::string& id) {
    wanted.set_device_id(id);
    return wanted;
  });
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
  const auto absent = m_pool.absent().find([&](const limit_holder& each) {
    return target.has_pid() && std::cmp_equal(each.process->pid, target.pid()) && viewer.oversees(*each.user);
  });
  if (!absent.empty()) {
    const device_state& device = m_pool.devices().at(absent.front()->who.place->first);
    return fail(error_code::invalid, "{} has lost its worker for {}, and has no session: {}", target_text(target),
                device.text(),
                device.drained != supervisor::drain::no
                    ? "it waits for `clmuxctl resume`"
                    : "it may be stopped or idle, or its next worker may be starting");
  }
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
  // A grant's clients know neither its uid nor anything else of the node.
  if (changes.empty() && author.grant && !shown.user) shown.user = author.uid;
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

result<std::vector<administration::found_session>> administration::find_condemned(
    const peer& author, const v1::EndSessionsRequest& request) const {
  const v1::Target& target = request.target();
  if (target.has_uid() && !author.oversees(target.uid()))
    return tl::unexpected{only_for_administrators("end another user's sessions")};
  result<std::vector<found_session>> found;
  if (target.has_pid() || target.has_session() || !(target.has_uid() || request.has_label())) {
    found = find_sessions(author, target);
    if (!found) return found;
  } else {
    for (const auto& each : m_pool.workers()) {
      for (const auto& [session, account] : each.process.sessions()) found->push_back({&each.process, &account});
    }
  }
  std::erase_if(*found, [&](const found_session& each) {
    const v1::SessionStatus& status = each.account->status;
    return !author.oversees(status.uid()) || (target.has_uid() && status.uid() != target.uid()) ||
           (request.has_label() && status.label() != request.label());
  });
  return found;
}

void administration::end_sessions(const peer& author, const v1::EndSessionsRequest& request,
                                  const delivery<v1::EndSessionsReply>& deliver) {
  const auto refuse = [deliver](const common::error& cause) { deliver(refusal<v1::EndSessionsReply>(cause)); };
  const v1::Target& target = request.target();
  const auto absent = m_pool.absent().find([&](const limit_holder& each) {
    const bool is_named = target.has_pid()   ? std::cmp_equal(each.process->pid, target.pid())
                          : target.has_uid() ? each.user == target.uid()
                                             : !target.has_session() && request.has_label();
    return is_named && author.oversees(*each.user) && (!request.has_label() || each.place->second == request.label());
  });
  auto found = find_condemned(author, request);
  if (!found && absent.empty()) return refuse(found.error());
  if (!found) found.emplace();
  for (displaced_clients::displaced_client* each : absent) {
    spdlog::info("user {} ended the session of process {}, which had no worker", author.uid, each->who.process->pid);
    each->is_ended = true;
  }
  bool any_moving = false;
  std::vector<session_id> sessions;
  for (const auto& [host, account] : *found) {
    // A session that is handed over would come back.
    any_moving |= !host->is_serving();
    if (!host->is_serving()) continue;
    const v1::SessionStatus& status = account->status;
    spdlog::info("user {} ended session {} of process {} ({})", author.uid, status.id(), status.pid(),
                 printable(status.name()));
    m_pool.forbid_move(session_id{status.id()});
    host->end_session(
        sessions.emplace_back(session_id{status.id()}),
        {error_code::device_lost, fmt::format("user {} ended this session with `clmuxctl end`", author.uid)});
  }
  for (const auto& [key, host] : m_pool.workers()) {
    const bool is_chosen =
        target.target_case() == v1::Target::TARGET_NOT_SET || (target.has_uid() && key.uid == target.uid());
    if (request.has_label() && key.label == request.label() && key.uid && author.oversees(*key.uid) && is_chosen)
      m_pool.release(host);
  }
  if (any_moving) return refuse({error_code::runtime, "a session's worker is being replaced: try again in a moment"});
  v1::EndSessionsReply reply;
  reply.set_sessions(sessions.size() + absent.size());
  const auto laggard = [this, sessions]() -> const worker* {
    for (const auto& each : m_pool.workers()) {
      for (const session_id session : sessions) {
        if (each.process.sessions().contains(session)) return &each.process;
      }
    }
    return nullptr;
  };
  await([laggard] { return laggard() == nullptr; },
        [laggard, deliver, refuse, reply] {
          const worker* late = laggard();
          if (late == nullptr) return deliver(reply);
          refuse({error_code::runtime,
                  fmt::format("worker {} is not responding, and will end the session when it does", late->pid())});
        });
}

void administration::reload(const peer& author, const v1::ReloadRequest& /*request*/,
                            const delivery<v1::ReloadReply>& deliver) {
  if (!author.administrator) return deliver(refusal<v1::ReloadReply>(only_for_administrators("reload the daemon")));
  const v1::ReloadReply reply = m_reload();
  std::vector<worker*> all;
  for (const auto& each : m_pool.workers()) all.push_back(&each.process);
  after_census(all, [reply, deliver](std::uint64_t) { deliver(reply); });
}

void administration::drain(const peer& author, const v1::DrainRequest& request,
                           const delivery<v1::DrainReply>& deliver) {
  if (!author.administrator)
    return deliver(refusal<v1::DrainReply>(only_for_administrators("drain or resume a device")));
  v1::DrainReply reply;
  for (const device_state& device : m_pool.devices()) {
    const v1::Device& listed = device.plan.start.device();
    if (boost::trim_copy(request.devices()).empty() || !common::matches(listed, request.devices())) continue;
    reply.add_devices(listed.index());
    spdlog::info("user {} {} {}", author.uid, request.drained() ? "drained" : "resumed", device.text());
    using closing = supervisor::drain;
    m_drains.set(listed.index(), !request.drained() ? closing::no
                                 : request.evict()  ? closing::everyone
                                                    : closing::newcomers);
  }
  if (reply.devices().empty()) {
    return deliver(refusal<v1::DrainReply>(
        {error_code::invalid,
         fmt::format("`{}` picks no device: use an index, a type or part of a name from `clmuxctl devices`",
                     printable(request.devices()))}));
  }
  // The drain or resume has taken effect, so the call succeeds even if it cannot be saved.
  if (const auto saved = m_drains.save(); !saved)
    spdlog::error("cannot save the list of drained devices, so a restart will undo this change: {}: check its disk",
                  saved.error().message);
  deliver(reply);
}

void administration::make_grant(const peer& author, const v1::MakeGrantRequest& request,
                                const delivery<v1::MakeGrantReply>& deliver) {
  if (!author.administrator) return deliver(refusal<v1::MakeGrantReply>(only_for_administrators("make a grant")));
  const auto made =
      parse_grant(request, m_pool.devices()).and_then([&](const v1::Grant& wanted) { return m_grants.make(wanted); });
  if (!made) return deliver(refusal<v1::MakeGrantReply>(made.error()));
  spdlog::info("user {} granted device {} to `{}`, as user {}", author.uid, made->device(), printable(made->name()),
               made->uid());
  v1::MakeGrantReply reply;
  *reply.mutable_grant() = *made;
  deliver(reply);
}

void administration::end_grant(const peer& author, const v1::EndGrantRequest& request,
                               const delivery<v1::EndGrantReply>& deliver) {
  if (!author.administrator) return deliver(refusal<v1::EndGrantReply>(only_for_administrators("revoke a grant")));
  const auto ended = m_grants.end(request.name());
  if (!ended) return deliver(refusal<v1::EndGrantReply>(ended.error()));
  spdlog::info("user {} revoked the grant `{}`", author.uid, printable(request.name()));
  await([this, uid = *ended] { return m_pool.count_sessions(uid) == 0; }, [deliver] { deliver({}); });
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
