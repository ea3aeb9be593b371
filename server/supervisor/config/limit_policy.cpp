#include "server/supervisor/config/limit_policy.hpp"

#include "common/protocol/grant_uids.hpp"

namespace clmux::supervisor {

using common::error_code;
using common::fail;
using common::result;

void limit_policy::configure(const configuration& config) {
  for (auto& [holder, each] : m_layers) {
    if (!common::is_grant_uid(holder.user.value_or(0))) each.configured.Clear();
  }
  m_layers[{}].configured = config.limits;
  for (const user_rule& rule : config.users) {
    if (!common::is_grant_uid(rule.uid)) m_layers[{rule.uid}].configured.MergeFrom(rule.limits);
  }
}

void limit_policy::forget(uid_t grant) {
  std::erase_if(m_layers, [&](const auto& entry) { return entry.first.user == grant; });
}

limit_policy::resolution limit_policy::resolve(const limit_holder& holder) const {
  resolution limits;
  const auto apply = [&](const limit_holder& wider) {
    const auto found = m_layers.find(wider);
    if (found == m_layers.end()) return;
    for (v1::Limits* each : {&limits.ceiling, &limits.in_force}) {
      each->MergeFrom(found->second.configured);
      each->MergeFrom(found->second.granted);
    }
    limits.in_force.MergeFrom(found->second.chosen);
  };
  apply({});
  if (holder.user) apply({holder.user});
  if (holder.process) apply({holder.user, holder.process});
  if (holder.place) apply(holder);
  // The ceiling may have come down since the user chose.
  for (const limit_key& key : limit_keys()) {
    const std::uint64_t most = key.get(limits.ceiling).value();
    if (key.is_looser(key.get(limits.in_force).value(), most)) key.set(limits.in_force, most);
  }
  return limits;
}

result<> limit_policy::check(const limit_holder& holder, const limit_change& change, const peer& author) const {
  const limit_key& key = *change.key;
  if (key.scope == limit_scope::node && holder.user) {
    return fail(error_code::invalid, "`{}` holds for the whole node: set it with no --pid, --session or --user",
                key.name);
  }
  if (key.scope == limit_scope::user && holder.process) {
    return fail(error_code::invalid, "`{}` holds for all of a user's sessions: set it with --user", key.name);
  }
  if (author.administrator) return {};
  if (!holder.user) {
    return fail(error_code::permission_denied,
                "only an administrator may change the node's limits: tighten your own with --user, --pid or --session");
  }
  const std::uint64_t most = key.get(resolve(holder).ceiling).value();
  if (!change.value || !key.is_looser(*change.value, most)) return {};
  return fail(error_code::permission_denied, "you may set `{}` to at most {}: ask an administrator for more", key.name,
              quantity_text(most, key.allowed));
}

result<> limit_policy::change(const limit_holder& holder, std::span<const limit_change> changes, const peer& author) {
  for (const limit_change& each : changes) {
    if (auto allowed = check(holder, each, author); !allowed) return allowed;
  }
  const auto changed = m_layers.try_emplace(holder).first;
  // A change for a process replaces those for its sessions, which follow it in the map.
  auto end = std::next(changed);
  while (holder.process && !holder.place && end != m_layers.end() && end->first.user == holder.user &&
         end->first.process == holder.process) {
    ++end;
  }
  for (const auto& [key, value] : changes) {
    for (auto at = changed; at != end; ++at) {
      key->set(at->second.chosen, std::nullopt);
      if (author.administrator) key->set(at->second.granted, std::nullopt);
    }
    key->set(author.administrator ? changed->second.granted : changed->second.chosen, value);
  }
  return {};
}

void limit_policy::forget_departed(const std::set<process_id>& attached) {
  std::erase_if(m_layers, [&](const auto& entry) {
    const std::optional<process_id>& process = entry.first.process;
    return process && !attached.contains(*process) && (!process->started || process->has_exited());
  });
}

}  // namespace clmux::supervisor
