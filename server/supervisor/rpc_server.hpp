#pragma once

#include <sys/types.h>

#include <memory>
#include <string>

#include "clmux/v1/device.pb.h"
#include "server/supervisor/event_loop.hpp"

namespace clmux::supervisor {

class worker_pool;

/// Serves Control, Admin, health and reflection on the connections that it is given: it has no address of its own.
/// Its methods are for the loop's thread. Calls run on gRPC's threads, which reach the pool only through the loop.
class rpc_server {
 public:
  static common::result<std::unique_ptr<rpc_server>> start(event_loop& loop, worker_pool& pool, v1::DeviceList devices);
  virtual ~rpc_server() = default;

  /// The socket must not block.
  virtual void serve(common::descriptor connection) = 0;

  /// Lets the token's bearer call Admin as `user`, until it is revoked.
  virtual void admit(const std::string& token, uid_t user) = 0;
  virtual void revoke(const std::string& token) = 0;
};

}  // namespace clmux::supervisor
