#pragma once

#include <memory>

#include "server/supervisor/admin/administration.hpp"

namespace clmux::supervisor {

/// Serves the node's status to Prometheus, over HTTP, until it is destroyed. It has threads of its own, which reach the
/// rest only through the loop.
class metrics_server {
 public:
  static common::result<std::unique_ptr<metrics_server>> start(const metrics_settings& settings, event_loop& loop,
                                                               administration& desk);
  virtual ~metrics_server() = default;
};

}  // namespace clmux::supervisor
