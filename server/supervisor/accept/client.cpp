#include "server/supervisor/accept/client.hpp"

#include <array>
#include <csignal>
#include <fstream>
#include <sstream>

#include <spdlog/spdlog.h>

#include "common/base/text.hpp"
#include "common/os/packet_socket.hpp"
#include "common/protocol/wire_error.hpp"

namespace clmux::supervisor {
namespace {

struct process_state {
  std::string name;
  bool zombie = false;
  std::uint64_t started = 0;
};

/// Nothing if the process has gone, or is out of sight.
std::optional<process_state> look_up(pid_t pid) {
  std::array<char, 1024> bytes{};
  std::ifstream file{fmt::format("/proc/{}/stat", pid)};
  file.read(bytes.data(), bytes.size());
  const std::string text{bytes.data(), static_cast<std::size_t>(file.gcount())};
  // The name may hold parentheses of its own.
  const std::size_t open = text.find('(');
  const std::size_t close = text.rfind(')');
  if (close == std::string::npos) return std::nullopt;

  // Numbered as in proc(5).
  constexpr std::size_t state = 3;
  constexpr std::size_t threads = 20;
  constexpr std::size_t start_time = 22;
  std::array<std::string, start_time> fields;
  std::istringstream rest{text.substr(close + 1)};
  for (std::size_t at = state; at < start_time; ++at) rest >> fields[at];
  process_state found{text.substr(open + 1, close - open - 1), fields[state] == "Z" && fields[threads] == "1"};
  if (!(rest >> found.started)) return std::nullopt;
  return found;
}

}  // namespace

void caller::answer(v1::Welcome welcome, std::span<const int> descriptors) const {
  welcome.set_version(version);
  const auto sent = common::send_packet(connection, welcome, common::blocking::no, descriptors);
  if (!sent) spdlog::debug("process {} got no answer: {}", who.pid, sent.error().message);
}

void caller::refuse(const common::error& cause) const {
  spdlog::debug("refused process {}: {}", who.pid, common::printable(cause.message));
  v1::Welcome welcome;
  common::to_wire(cause, *welcome.mutable_error());
  answer(std::move(welcome));
}

bool process_id::has_exited() const {
  if (pid == 0) return false;
  if (const auto now = look_up(pid)) return now->zombie || now->started != started;
  return ::kill(pid, 0) != 0 && errno == ESRCH;
}

void client::identify() {
  process.pid = who.pid;
  if (auto state = look_up(who.pid)) {
    process.started = state->started;
    name = std::move(state->name);
  } else {
    process.only_session = session;
  }
}

}  // namespace clmux::supervisor
