#pragma once

#include "common/admin/admin.hpp"

namespace clmux::ctl {

using common::admin;
using common::ask_for_devices;

/// On a connection of its own.
template <typename Request>
auto call_admin(const Request& request) {
  return admin::connect().and_then([&](const admin& daemon) { return daemon.call(request); });
}

inline v1::GetStatusRequest with_accounts() {
  v1::GetStatusRequest request;
  request.set_accounts(true);
  return request;
}

}  // namespace clmux::ctl
