#include "server/kubernetes/shares.hpp"

#include <boost/crc.hpp>

#include "common/base/text.hpp"
#include "common/protocol/device_filter.hpp"
#include "common/protocol/device_info.hpp"

namespace clmux::kubernetes {
namespace {

using common::error_code;
using common::fail;
using common::result;

std::string key_of(const v1::Device& device) {
  boost::crc_32_type sum;
  sum.process_bytes(device.id().data(), device.id().size());
  return fmt::format("{:08x}", sum.checksum());
}

std::string device_key_of(const std::string& share) { return share.substr(0, share.find('-')); }

std::map<std::string, share_set> by_device(const share_set& shares) {
  std::map<std::string, share_set> groups;
  for (const std::string& share : shares) groups[device_key_of(share)].insert(share);
  return groups;
}

void add_limit(v1::MakeGrantRequest& terms, const char* key, std::string value) {
  v1::LimitText& limit = *terms.add_limits();
  limit.set_key(key);
  limit.set_value(std::move(value));
}

}  // namespace

share_health offer_shares(const settings& chosen, const v1::DeviceList& devices, const v1::Status& status,
                          const share_health& known) {
  share_health shares;
  for (const v1::Device& device : devices.devices()) {
    if (!common::matches_any(device, chosen.devices)) continue;
    const bool is_healthy = std::ranges::any_of(status.devices(), [&](const v1::DeviceStatus& each) {
      return each.index() == device.index() && each.serving();
    });
    for (unsigned number = 0; number < chosen.shares; ++number)
      shares.emplace(fmt::format("{}-{}", key_of(device), number), is_healthy);
  }
  for (const auto& each : known) shares.emplace(each.first, false);
  return shares;
}

share_set prefer_shares(const share_set& available, const share_set& required, std::size_t count,
                        const std::optional<share_set>& held) {
  const bool wants_room = held && held->empty();
  share_set best;
  for (const auto& [key, free] : by_device(available)) {
    if (free.size() < count || !std::ranges::includes(free, required)) continue;
    const bool is_the_pods = held && by_device(*held).contains(key);
    if (is_the_pods || best.empty() || (wants_room ? free.size() > best.size() : free.size() < best.size()))
      best = free;
    if (is_the_pods) break;
  }
  if (best.empty()) return {};
  share_set picked = required;
  for (auto share = best.begin(); picked.size() < count; ++share) picked.insert(*share);
  return picked;
}

result<> check_shares(const share_set& shares) {
  if (shares.empty()) return fail(error_code::invalid, "the request names no share: ask for at least one");
  for (const std::string& share : shares) {
    // Each becomes the name of a file.
    if (share.empty() || share.find_first_not_of("0123456789abcdef-") != std::string::npos)
      return fail(error_code::invalid, "`{}` is not a share's id: use one that the plugin lists",
                  common::printable(share));
  }
  const std::size_t devices = by_device(shares).size();
  if (devices == 1) return {};
  return fail(error_code::invalid,
              "this pod's {} shares would be on {} devices, and a pod can use only one: ask for fewer, or create it "
              "again when one device has that many free",
              shares.size(), devices);
}

result<v1::MakeGrantRequest> terms_for(const settings& chosen, const v1::DeviceList& devices, const share_set& shares,
                                       const std::string& name_space) {
  if (const auto usable = check_shares(shares); !usable) return common::pass_on(usable);
  const auto device = std::ranges::find(devices.devices(), device_key_of(*shares.begin()), key_of);
  if (device == devices.devices().end())
    return fail(error_code::invalid, "the node no longer has the device of this pod's shares: create the pod again");

  const std::uint64_t part = common::memory_size_of(*device) / chosen.shares * shares.size();
  const std::uint64_t context = device->type() == v1::DEVICE_TYPE_GPU ? chosen.context_mib << 20 : 0;
  if (part <= context) {
    return fail(error_code::invalid, "this pod's shares come to {}, and its context alone takes {}: ask for more",
                common::size_text(part), common::size_text(context));
  }
  v1::MakeGrantRequest terms;
  terms.set_device(device->id());
  add_limit(terms, "user_memory", fmt::format("{} B", part - context));
  add_limit(terms, "weight", std::to_string(shares.size()));
  if (std::ranges::count(chosen.sharing_namespaces, name_space) != 0) {
    terms.set_domain("namespace:" + name_space);
  } else if (context != 0) {
    // Each worker has a context. The second is for a move to the other back end, as images need.
    add_limit(terms, "user_workers", "2");
  }
  return terms;
}

}  // namespace clmux::kubernetes
