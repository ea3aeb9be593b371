#include "server/supervisor/workers/published_names.hpp"

#include <sys/stat.h>

#include "common/base/text.hpp"
#include "common/protocol/constants.hpp"
#include "server/shared/publication_limit.hpp"
#include "server/supervisor/accept/descriptor_budget.hpp"

namespace clmux::supervisor {

common::result<> published_names::add_claim(const scope& within, claim_id id, pid_t worker,
                                            const internal::NameClaim& wanted, common::descriptor file) {
  if (!file) return tl::unexpected{descriptor_shortage()};
  struct stat info {};
  if (wanted.name().size() > common::max_name_size || m_claims.contains(id) || ::fstat(file.get(), &info) != 0)
    return common::fail(common::error_code::invalid, "the worker's claim to a name is malformed");
  const std::pair inode{info.st_dev, info.st_ino};

  if (!find(within, wanted.name())) {
    // One that is not exclusive may be a client's that has lost its worker.
    if (!may_keep(file, wanted.exclusive() ? claim::newcomer : claim::returning_client))
      return tl::unexpected{descriptor_shortage()};
    auto& names = m_names[within];
    if (names.size() == server::max_publications) return server::too_many_publications();
    names.emplace(wanted.name(), named_file{std::make_shared<const common::descriptor>(std::move(file)), inode});
  }
  named_file& holder = m_names.at(within).at(wanted.name());
  if (holder.inode == inode) {
    ++holder.claims;
    m_claims.emplace(id, held_claim{within, wanted.name(), worker});
  } else if (wanted.exclusive()) {
    return common::fail(common::error_code::invalid,
                        "a buffer is already published as '{}': open that, or choose another name",
                        common::printable(wanted.name()));
  }
  return {};
}

std::shared_ptr<const common::descriptor> published_names::find(const scope& within, const std::string& name) const {
  const auto names = m_names.find(within);
  if (names == m_names.end()) return nullptr;
  const auto found = names->second.find(name);
  return found != names->second.end() ? found->second.file : nullptr;
}

published_names::claim_map::iterator published_names::drop(claim_map::iterator held) {
  auto& names = m_names.at(held->second.within);
  if (--names.at(held->second.name).claims == 0) names.erase(held->second.name);
  if (names.empty()) m_names.erase(held->second.within);
  return m_claims.erase(held);
}

template <typename Choice>
void published_names::drop_those_of(common::session_id session, Choice is_chosen) {
  for (auto held = m_claims.lower_bound({session, 0}); held != m_claims.end() && held->first.first == session;)
    held = is_chosen(held->second) ? drop(held) : std::next(held);
}

void published_names::release(claim_id id, pid_t worker) {
  if (const auto held = m_claims.find(id); held != m_claims.end() && held->second.worker == worker) drop(held);
}

void published_names::release_session(common::session_id session, pid_t worker) {
  drop_those_of(session, [&](const held_claim& held) { return held.worker == worker; });
}

void published_names::release_worker(pid_t worker) {
  for (auto held = m_claims.begin(); held != m_claims.end();)
    held = held->second.worker == worker ? drop(held) : std::next(held);
}

void published_names::keep(common::session_id session) {
  for (auto held = m_claims.lower_bound({session, 0}); held != m_claims.end() && held->first.first == session; ++held)
    held->second.worker = no_worker;
}

void published_names::release_kept(common::session_id session) { release_session(session, no_worker); }

void published_names::release_kept(common::session_id session, const std::string& name) {
  drop_those_of(session, [&](const held_claim& held) { return held.worker == no_worker && held.name == name; });
}

}  // namespace clmux::supervisor
