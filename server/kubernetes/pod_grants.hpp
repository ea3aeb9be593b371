#pragma once

#include <mutex>

#include "common/base/clock.hpp"
#include "server/kubernetes/daemon_link.hpp"
#include "server/kubernetes/kubelet_link.hpp"
#include "server/kubernetes/shares.hpp"

namespace clmux::kubernetes {

/// Keeps one grant for each pod that has shares. The daemon and the kubelet hold all the facts, so a plugin that
/// restarts has lost nothing. Any thread.
class pod_grants {
 public:
  explicit pod_grants(const settings& chosen) : m_settings{chosen} {}

  /// For a container with these shares that is about to start: makes its pod's grant, and links the first share to it.
  common::result<> prepare(const share_set& shares);
  /// Ends those of the status's grants whose pods have gone.
  common::result<> sweep(const daemon_link& daemon, const v1::Status& status);

 private:
  common::result<v1::Grant> grant_for(const daemon_link& daemon, const pod& owner);

  const settings& m_settings;
  /// Keeps a sweep from ending a grant that a new pod of the same name has just been given.
  std::mutex m_mutex;
  /// Under `m_mutex`: when each grant's pod was first missed.
  std::map<std::string, common::clock::time_point> m_missed;
};

}  // namespace clmux::kubernetes
