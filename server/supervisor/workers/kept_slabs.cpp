#include "server/supervisor/workers/kept_slabs.hpp"

#include "server/supervisor/accept/descriptor_budget.hpp"

namespace clmux::supervisor {
namespace {

constexpr std::chrono::milliseconds review_interval{250};
/// How long a process that has claimed one slab is expected to take over the rest.
constexpr std::chrono::seconds claiming_time{10};

}  // namespace

void kept_slabs::keep(const limit_holder& owner, const internal::Slab& slab, common::descriptor file) {
  // Without its start time, a process could not be recognised when it returns, or seen to exit.
  if (!owner.process->started || !file) return;
  file = above_line(file, claim::anonymous);
  if (!may_keep(file, claim::slab)) return;
  m_in_use[common::session_id{slab.session()}][slab.name()] = {
      slab.size(), std::make_shared<const common::descriptor>(std::move(file))};
}

worker::reply kept_slabs::reclaim(const limit_holder& owner, common::session_id session, std::uint64_t inside) {
  const auto missing =
      common::fail(common::error_code::memory_allocation, "the daemon has not kept that memory for this process");
  const auto own = m_orphans.find(owner);
  if (own == m_orphans.end()) return missing;
  slab_map& slabs = own->second;
  auto found = slabs.upper_bound(inside);
  if (found == slabs.begin()) return missing;
  if (--found; inside - found->first >= found->second.size) return missing;

  worker::granted given{.file = found->second.file};
  given.slab.set_name(found->first);
  given.slab.set_size(found->second.size);
  m_in_use[session].insert(slabs.extract(found));
  const auto now = common::clock::now();
  if (std::exchange(m_uncharged_until[owner.user.value()], now + claiming_time) <= now) charge();
  return given;
}

void kept_slabs::release(common::session_id session, std::uint64_t name) {
  if (const auto own = m_in_use.find(session); own != m_in_use.end()) own->second.erase(name);
}

void kept_slabs::orphan(common::session_id session, const limit_holder& owner) {
  auto own = m_in_use.extract(session);
  if (!own) return;
  // Of two slabs with one name, the newer has the contents.
  own.mapped().merge(m_orphans[owner]);
  m_orphans[owner] = std::move(own.mapped());
  m_uncharged_until.erase(owner.user.value());
  // Once for all of a worker's sessions.
  m_review = m_loop.after({}, [this] { review(); });
}

void kept_slabs::release_orphans(const limit_holder& owner) {
  if (m_orphans.erase(owner) != 0) charge();
}

void kept_slabs::review() {
  std::erase_if(m_orphans, [](const auto& each) { return each.first.process->has_exited(); });
  charge();
  m_review = m_orphans.empty() ? watch{} : m_loop.after(review_interval, [this] { review(); });
}

void kept_slabs::charge() {
  std::map<uid_t, std::uint64_t> totals;
  std::erase_if(m_uncharged_until, [](const auto& each) { return each.second <= common::clock::now(); });
  for (const auto& [owner, slabs] : m_orphans) {
    if (m_uncharged_until.contains(owner.user.value())) continue;
    for (const auto& [name, slab] : slabs) totals[owner.user.value()] += slab.size;
  }
  std::erase_if(m_lines, [&](const auto& each) { return !totals.contains(each.first); });
  for (const auto& [user, bytes] : totals) {
    std::unique_ptr<ledger_line>& line = m_lines[user];
    if (!line) line = m_memory.take_line(user).value_or(nullptr);
    if (line) line->set(bytes);
  }
}

}  // namespace clmux::supervisor
