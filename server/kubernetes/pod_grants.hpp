#pragma once

#include <mutex>

#include "common/admin/admin.hpp"
#include "server/kubernetes/pod_list.hpp"
#include "server/kubernetes/shares.hpp"

namespace clmux::kubernetes {

common::result<common::admin> connect_admin(const settings& chosen);

/// Keeps one grant for each pod that has shares. The daemon, the kubelet and the shares' links hold all the facts, so a
/// plugin that restarts has lost nothing. Any thread.
class pod_grants {
 public:
  pod_grants(const settings& chosen, pod_list& pods) : m_settings{chosen}, m_pods{pods} {}

  /// For a container that is being admitted. A refusal here fails its pod, while the kubelet retries `prepare` for
  /// ever.
  common::result<> check_newcomer(const share_set& shares);
  /// For a container with these shares that is about to start: makes its pod's grant, and links the first share to it.
  common::result<> prepare(const share_set& shares);
  /// Ends those of the status's grants whose pods have gone.
  common::result<> sweep(const common::admin& daemon, const v1::Status& status);

 private:
  common::result<v1::Grant> grant_for(const common::admin& daemon, const pod& owner);

  const settings& m_settings;
  pod_list& m_pods;
  /// Keeps a sweep from ending a grant that a new pod of the same name has just been given.
  std::mutex m_mutex;
  /// Under `m_mutex`: when each grant's pod was first missed.
  std::map<std::string, common::clock::time_point> m_missed;
};

}  // namespace clmux::kubernetes
