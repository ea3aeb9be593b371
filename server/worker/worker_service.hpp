#pragma once

#include <memory>

#include "common/os/descriptor.hpp"

namespace clmux::server {

class worker;

/// Translates `clmux.v1.Worker` into calls on a worker, on gRPC's threads. It listens on no address.
class worker_service {
 public:
  static std::unique_ptr<worker_service> start(worker& target);
  virtual ~worker_service() = default;

  /// Serves calls on this socket until its peer closes it.
  virtual void serve(common::descriptor connection) = 0;
};

}  // namespace clmux::server
