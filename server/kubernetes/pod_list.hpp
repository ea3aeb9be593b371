#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "server/kubernetes/kubelet_link.hpp"

namespace clmux::kubernetes {

/// The kubelet's pods, and which of them came last. Any thread.
class pod_list {
 public:
  explicit pod_list(const settings& chosen) : m_settings{chosen} {}

  common::result<std::vector<pod>> refresh();

  /// The pod that is being admitted, if it has several containers. The kubelet does not say whose shares it is
  /// choosing, but it lists a pod before it admits it, and admits one at a time. So this is a guess.
  std::optional<pod> newcomer_with_several_containers();

 private:
  const settings& m_settings;
  /// Held across a listing, so that they are taken in order.
  std::mutex m_mutex;
  /// Under `m_mutex`, by their full names: whether each pod had shares when it was last listed; and the newest pods.
  std::map<std::string, bool> m_had_shares;
  std::set<std::string> m_newest;
};

}  // namespace clmux::kubernetes
