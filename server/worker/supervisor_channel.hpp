#pragma once

#include "server/worker/worker.hpp"
#include "server/worker/worker_service.hpp"

namespace clmux::server {

/// If the supervisor has gone, the thread that takes its orders is about to find out.
void report(const common::descriptor& supervisor, const internal::Report& message);

/// Carries out those that follow `start`, until the supervisor closes its socket.
void serve_supervisor(const common::descriptor& supervisor, worker& device, worker_service& service);

}  // namespace clmux::server
