#include "server/kubernetes/pod_list.hpp"

namespace clmux::kubernetes {

common::result<std::vector<pod>> pod_list::refresh() {
  const std::lock_guard lock{m_mutex};
  auto pods = list_pods(m_settings);
  if (!pods) return pods;
  const auto earlier = std::exchange(m_had_shares, {});
  std::set<std::string> arrivals;
  for (const pod& each : *pods) {
    const std::string name = each.full_name();
    m_had_shares[name] = !each.shares.empty();
    // A pod that had shares and now has none is a new pod with the same name.
    if (!earlier.contains(name) || (earlier.at(name) && each.shares.empty())) arrivals.insert(name);
  }
  if (!arrivals.empty()) m_newest = std::move(arrivals);
  return pods;
}

std::optional<pod> pod_list::newcomer_with_several_containers() {
  const std::vector<pod> pods = refresh().value_or(std::vector<pod>{});
  const std::lock_guard lock{m_mutex};
  std::optional<pod> found;
  for (const pod& each : pods) {
    const bool is_incomplete = each.container_count > std::max<std::size_t>(each.containers.size(), 1);
    if (is_incomplete && m_newest.contains(each.full_name()) && (!found || !each.shares.empty())) found = each;
  }
  return found;
}

}  // namespace clmux::kubernetes
