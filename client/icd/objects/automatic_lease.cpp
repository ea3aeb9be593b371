#include "client/icd/objects/automatic_lease.hpp"

#include <cstdlib>

namespace clmux::icd {
namespace {

bool is_lease_asked_for() {
  const char* setting = std::getenv("CLMUX_LEASE");
  return setting != nullptr && std::string_view{setting} == "1";
}

}  // namespace

automatic_lease::automatic_lease() : m_is_wanted{is_lease_asked_for()} {}

common::result<std::shared_ptr<detail::lease>> automatic_lease::hold(const std::shared_ptr<detail::link>& through) {
  {
    const std::lock_guard lock{m_mutex};
    if (m_held && m_held->is_on(*through)) return m_held;
  }
  auto taken = detail::lease::take(through);
  if (taken) replace(*taken);
  return taken;
}

void automatic_lease::note_end(common::node_id seen) {
  if (!m_is_wanted) return;
  std::shared_ptr<detail::lease> ends_after_the_lock;
  const std::lock_guard lock{m_mutex};
  if (m_held && m_held->precedes(seen)) ends_after_the_lock.swap(m_held);
}

void automatic_lease::replace(std::shared_ptr<detail::lease> next) {
  // The old lease is destroyed after the mutex is unlocked.
  const std::lock_guard lock{m_mutex};
  m_held.swap(next);
}

}  // namespace clmux::icd
