#include "server/kubernetes/pod_grants.hpp"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include "common/base/text.hpp"
#include "server/kubernetes/pod_files.hpp"

namespace clmux::kubernetes {
namespace {

using common::result;

/// Tells the plugin's grants from an administrator's.
constexpr std::string_view grant_prefix = "pod:";

std::string grant_name(const pod& owner) {
  return fmt::format("{}{}/{}", grant_prefix, owner.full_name(), fmt::join(owner.containers, ","));
}

result<v1::Grant> make_grant(const common::admin& daemon, const v1::MakeGrantRequest& terms) {
  return daemon.call(terms).map([](const v1::MakeGrantReply& reply) { return reply.grant(); });
}

result<> revoke(const common::admin& daemon, const std::string& name, const char* reason) {
  v1::EndGrantRequest request;
  request.set_name(name);
  return daemon.call(request).map(
      [&](const v1::EndGrantReply&) { spdlog::info("ended the grant `{}`, as {}", common::printable(name), reason); });
}

}  // namespace

result<common::admin> connect_admin(const settings& chosen) {
  auto daemon = common::admin::connect(chosen.daemon_directory);
  if (!failed_as(daemon, common::condition::nobody_listens)) return daemon;
  return common::fail(common::error_code::daemon_unavailable,
                      "no clmux daemon is listening in {}: start it, or correct --daemon-dir",
                      common::printable(chosen.daemon_directory));
}

result<> pod_grants::check_newcomer(const share_set& shares) {
  if (auto usable = check_shares(shares); !usable) return usable;
  const auto devices =
      connect_admin(m_settings).and_then([](const common::admin& link) { return link.call(v1::ListDevicesRequest{}); });
  // The daemon may be back by the time that the container starts.
  if (!devices) return {};
  const auto terms = terms_for(m_settings, *devices, shares);
  // The pod's other containers may bring more shares.
  if (terms || m_pods.newcomer_with_several_containers()) return {};
  return common::pass_on(terms);
}

result<> pod_grants::prepare(const share_set& shares) {
  if (auto usable = check_shares(shares); !usable) return usable;
  const auto pods = m_pods.refresh();
  if (!pods) return common::pass_on(pods);
  const auto owner =
      std::ranges::find_if(*pods, [&](const pod& each) { return std::ranges::includes(each.shares, shares); });
  if (owner == pods->end()) {
    return common::fail(common::error_code::invalid,
                        "the kubelet lists no pod with these shares, as happens when an init container has more than "
                        "the pod's other containers: give those at least as many");
  }
  const auto daemon = connect_admin(m_settings);
  if (!daemon) return common::pass_on(daemon);
  const auto grant = grant_for(*daemon, *owner);
  if (!grant) return common::pass_on(grant);
  // A pod's containers start one after another, and no other pod has these shares.
  return link_share(m_settings, *shares.begin(), grant->directory());
}

result<v1::Grant> pod_grants::grant_for(const common::admin& daemon, const pod& owner) {
  auto terms = daemon.call(v1::ListDevicesRequest{}).and_then([&](const v1::DeviceList& all) {
    return terms_for(m_settings, all, owner.shares, owner.name_space);
  });
  if (!terms) return common::pass_on(terms);
  terms->set_name(grant_name(owner));

  {
    // This waits for a sweep that may have missed the pod. Later ones find it in the kubelet's list.
    const std::lock_guard lock{m_mutex};
    m_missed.erase(terms->name());
  }
  const auto status = daemon.call(v1::GetStatusRequest{});
  if (!status) return common::pass_on(status);
  for (const v1::Grant& earlier : status->grants()) {
    if (earlier.name() != terms->name()) continue;
    // The kubelet gives no pod's uid. But a pod's shares have no links until one of its own containers has started.
    if (are_linked(m_settings, owner.shares, earlier.directory())) {
      // This opens one that has lost its socket. If the terms have changed since the pod began, it keeps the old ones.
      const auto again = make_grant(daemon, *terms);
      return again || again.error().code != common::error_code::invalid ? again : earlier;
    }
    if (const auto ended = revoke(daemon, earlier.name(), "a new pod has its name"); !ended)
      return common::pass_on(ended);
  }
  return make_grant(daemon, *terms);
}

result<> pod_grants::sweep(const common::admin& daemon, const v1::Status& status) {
  const std::lock_guard lock{m_mutex};
  const auto earlier = std::exchange(m_missed, {});
  const auto pods = m_pods.refresh();
  if (!pods) return common::pass_on(pods);
  // A kubelet that has restarted lists none of the API server's pods until it has reached that, though they still run.
  if (!m_settings.own_pod.empty() && std::ranges::find(*pods, m_settings.own_pod, &pod::full_name) == pods->end()) {
    return common::fail(common::error_code::runtime,
                        "the kubelet does not list {}, so no grant is ended: let it reach the API server, or correct "
                        "--own-pod",
                        common::printable(m_settings.own_pod));
  }
  const auto now = common::clock::now();
  for (const v1::Grant& grant : status.grants()) {
    const std::string& name = grant.name();
    if (!name.starts_with(grant_prefix) || std::ranges::find(*pods, name, grant_name) != pods->end()) continue;
    const auto since = m_missed[name] = earlier.contains(name) ? earlier.at(name) : now;
    if (now - since < std::chrono::duration<double>{m_settings.grace_seconds}) continue;
    if (auto ended = revoke(daemon, name, "its pod has gone"); !ended) return ended;
  }
  return {};
}

}  // namespace clmux::kubernetes
