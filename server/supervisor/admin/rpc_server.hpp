#pragma once

#include <memory>
#include <string>

#include "clmux/v1/device.pb.h"
#include "server/supervisor/accept/access.hpp"
#include "server/supervisor/event_loop.hpp"

namespace clmux::supervisor {

class administration;

/// Serves Control, Admin, health and reflection on the connections that it is given: it has no address of its own.
/// Its methods are for the loop's thread. Calls run on gRPC's threads, which reach the rest only through the loop.
class rpc_server {
 public:
  static common::result<std::unique_ptr<rpc_server>> start(event_loop& loop, administration& desk,
                                                           const v1::DeviceList& devices);
  virtual ~rpc_server() = default;

  /// The socket must not block. Anonymous callers have threads of their own, so they cannot keep the admitted out.
  virtual void serve_anonymous(common::descriptor connection) = 0;
  virtual void serve_admitted(common::descriptor connection) = 0;

  /// Lets the token's bearer call Admin as `user`, until it is revoked.
  virtual void admit(const std::string& token, const peer& user) = 0;
  virtual void revoke(const std::string& token) = 0;

  /// Whether each device is fit to serve. The node is if it has devices, and all are.
  virtual void publish_health(const std::vector<bool>& devices) = 0;
};

}  // namespace clmux::supervisor
