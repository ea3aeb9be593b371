#include "server/supervisor/config/device_plan.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include <google/protobuf/util/message_differencer.h>
#include <spdlog/spdlog.h>

#include "common/base/text.hpp"
#include "common/protocol/device_filter.hpp"
#include "server/supervisor/config/device_identity.hpp"

namespace clmux::supervisor {
namespace {

using common::printable;

constexpr std::uint32_t default_lanes = 16;

void apply(const device_rule& rule, const v1::Device& listed, device_plan& plan) {
  v1::Device& device = *plan.start.mutable_device();
  if (rule.domains) plan.domains = *rule.domains;
  if (rule.multi_user) plan.multi_user = rule.multi_user;
  if (rule.spare_worker) plan.spare_worker = rule.spare_worker;
  if (rule.node) {
    if (const std::string own = find_device_node(listed); !own.empty() && !rule.node->empty() && own != *rule.node) {
      spdlog::warn("{}: `node = \"{}\"` is given to device {}, whose own file is {}: correct it, or leave it out",
                   rule.origin, printable(*rule.node), device.index(), own);
    }
    device.set_node(*rule.node);
  }
  if (rule.lanes) plan.start.set_lanes(*rule.lanes);
  if (rule.completion) plan.start.set_completion(*rule.completion);
  if (rule.backend) plan.start.set_backend(*rule.backend);
  if (rule.discrete) {
    device.set_in_place(listed.in_place() && !*rule.discrete);
    device.set_any_offset_in_place(listed.any_offset_in_place() && !*rule.discrete);
    device.set_shared_addresses(listed.shared_addresses() && device.in_place() == listed.in_place());
  }
  if (!rule.locations) return;
  if (device.has_locations()) {
    device.mutable_locations()->Assign(rule.locations->begin(), rule.locations->end());
  } else if (!rule.locations->empty()) {
    spdlog::warn("{}: `locations` is ignored for device {} ({}), whose driver cannot place buffers: narrow `match`",
                 rule.origin, device.index(), printable(device.name()));
  }
}

/// Only warnings, since a driver may create its files when it is first used.
void check_paths(const configuration& config) {
  for (const device_rule& rule : config.rules) {
    struct stat state {};
    if (!rule.node || rule.node->empty() || (::stat(rule.node->c_str(), &state) == 0 && S_ISCHR(state.st_mode)))
      continue;
    spdlog::warn("{}: `node = \"{}\"` is not a character device, and nobody is served until it is: check the path",
                 rule.origin, printable(*rule.node));
  }
  for (const auto* paths : {&config.confine.read_paths(), &config.confine.write_paths()}) {
    for (const std::string& path : *paths) {
      if (::access(path.c_str(), F_OK) == 0) continue;
      spdlog::warn("`[confinement]` names {}, which the daemon cannot find: check the path", printable(path));
    }
  }
}

}  // namespace

bool device_plan::operator==(const device_plan& other) const {
  return domains == other.domains && multi_user == other.multi_user && spare_worker == other.spare_worker &&
         google::protobuf::util::MessageDifferencer::Equals(start, other.start);
}

std::vector<device_plan> plan_devices(const configuration& config, const v1::DeviceList& listed) {
  std::vector<device_plan> plans;
  for (const v1::Device& device : listed.devices()) {
    device_plan& plan = plans.emplace_back();
    v1::Device& planned = *plan.start.mutable_device() = device;
    if (plan.is_board()) plan.domains = isolation::shared;
    planned.set_id(device_id(device, listed));
    planned.set_node(find_device_node(device));
    plan.start.set_lanes(default_lanes);
    *plan.start.mutable_confine() = config.confine;
    for (const device_rule& each : config.rules) {
      if (common::matches(device, each.match)) apply(each, device, plan);
    }
    if (plan.start.backend() == internal::BACKEND_OPENCL && !planned.in_place()) planned.clear_shared_addresses();
  }
  for (const device_rule& each : config.rules) {
    const auto picked = [&](const device_plan& plan) { return common::matches(plan.start.device(), each.match); };
    // A node with no devices has had its one warning.
    if (plans.empty() || std::any_of(plans.begin(), plans.end(), picked)) continue;
    spdlog::warn("{}: `match = \"{}\"` picks no device: use an index, a type or part of a name from `clmuxctl devices`",
                 each.origin, printable(each.match));
  }
  check_paths(config);
  return plans;
}

}  // namespace clmux::supervisor
