#include "server/supervisor/accept/client.hpp"

#include <csignal>

#include <spdlog/spdlog.h>

#include "common/base/text.hpp"
#include "common/os/packet_socket.hpp"
#include "common/os/process_state.hpp"
#include "common/protocol/wire_error.hpp"

namespace clmux::supervisor {

void caller::answer(v1::Welcome welcome, std::span<const int> descriptors) const {
  welcome.set_version(version);
  const auto sent = common::send_packet(connection, welcome, common::blocking::no, descriptors);
  if (!sent) spdlog::debug("process {} got no answer: {}", who.pid, sent.error().message);
}

void caller::refuse(const common::error& cause, v1::Welcome welcome) const {
  spdlog::debug("refused process {}: {}", who.pid, common::printable(cause.message));
  common::to_wire(cause, *welcome.mutable_error());
  answer(std::move(welcome));
}

bool process_id::has_exited() const {
  if (pid == 0) return false;
  if (const auto now = common::look_up_process(pid)) return now->zombie || now->started != started;
  return ::kill(pid, 0) != 0 && errno == ESRCH;
}

void client::identify() {
  process.pid = who.pid;
  if (auto state = common::look_up_process(who.pid)) {
    process.started = state->started;
    name = std::move(state->name);
  } else {
    process.only_session = session;
  }
  // The first version of the protocol cannot say so.
  if (version == 1 && name == "clmux-probe") attach.set_probe(true);
}

}  // namespace clmux::supervisor
