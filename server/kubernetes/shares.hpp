#pragma once

#include <map>
#include <optional>
#include <set>

#include "clmux/v1/control.pb.h"
#include "common/base/result.hpp"
#include "server/kubernetes/settings.hpp"

// A share's id is its device's key, a dash and a number. The kubelet keeps ids across restarts, so the key comes from
// `v1::Device::id`, and not from the index.
namespace clmux::kubernetes {

using share_set = std::set<std::string>;
/// Whether each share is healthy.
using share_health = std::map<std::string, bool>;

/// The `known` shares whose device has gone stay, as unhealthy. The kubelet would otherwise forget that pods hold them.
share_health offer_shares(const settings& chosen, const v1::DeviceList& devices, const v1::Status& status,
                          const share_health& known = {});

/// `count` shares of one device, with all of `required`. Empty if none has room. It takes the fullest that has, which
/// leaves the others to larger pods. But for a pod with several containers, `held` is what those have so far: it takes
/// their device, or at first the emptiest, since it cannot know what the others will ask for.
share_set prefer_shares(const share_set& available, const share_set& required, std::size_t count,
                        const std::optional<share_set>& held);

/// Fails unless they are of one device, and could be ids of this plugin's.
common::result<> check_shares(const share_set& shares);

/// The device, the domain and the limits of a grant for a pod that has these shares.
common::result<v1::MakeGrantRequest> terms_for(const settings& chosen, const v1::DeviceList& devices,
                                               const share_set& shares, const std::string& name_space = {});

}  // namespace clmux::kubernetes
