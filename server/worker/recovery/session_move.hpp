#pragma once

#include "server/worker/dispatcher.hpp"
#include "server/worker/supervisor_requests.hpp"

namespace clmux::server {

/// What a move needs of its worker.
struct move_site {
  driver& device;
  dispatcher& dispatch;
  supervisor_requests& supervisor;
};

/// Carries one session to another worker of its domain, on a thread of its own, while the others go on. Until the
/// handover is in the client's socket nothing has been given up, so after a failure the session stays as it was.
/// It neither waits nor calls the engine.
void begin_move(const move_site& site, std::shared_ptr<client_session> session, internal::Move wanted);

}  // namespace clmux::server
