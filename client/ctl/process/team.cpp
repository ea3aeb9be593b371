#include "client/ctl/process/team.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "common/base/clock.hpp"

namespace clmux::ctl {

team::~team() {
  for (const pid_t each : m_left) ::kill(each, SIGKILL);
  for (const pid_t each : m_left) reap(each, 0);
}

common::result<> team::hold(const std::vector<std::string>& command, unsigned copies,
                            const std::function<void()>& prepare) {
  auto gate = make_pipe();
  if (!gate) return common::pass_on(gate);
  m_gate = std::move(*gate);
  while (m_left.size() < copies) {
    const auto child = start(command, *m_signals, SIGKILL, [&] {
      const int nothing = ::open("/dev/null", O_RDWR | O_CLOEXEC);
      for (const int stream : {STDIN_FILENO, STDOUT_FILENO}) ::dup2(nothing, stream);
      prepare();
      if (char byte = 0; ::read(m_gate.reading.get(), &byte, 1) != 1) ::_exit(EXIT_FAILURE);
    });
    if (!child) return common::pass_on(child);
    m_left.push_back(*child);
  }
  return {};
}

team::outcome team::run() {
  const auto pass_on = [&](int signal) {
    for (const pid_t each : m_left) ::kill(each, signal);
  };
  outcome ended;
  const std::string bytes(m_left.size(), '\0');
  const auto start_time = common::clock::now();
  if (::write(m_gate.writing.get(), bytes.data(), bytes.size()) != std::ssize(bytes)) pass_on(SIGKILL);
  for (;;) {
    std::erase_if(m_left, [&](pid_t each) {
      const std::optional<ending> how = reap(each);
      if (how && ended.failure.is_success()) ended.failure = *how;
      return how.has_value();
    });
    if (m_left.empty()) break;
    if (const auto signal = m_signals->next(); signal && signal->ssi_signo != SIGCHLD)
      pass_on(ended.interruption = static_cast<int>(signal->ssi_signo));
  }
  ended.time = common::clock::now() - start_time;
  // Ctrl-C reaches the copies too, and they may have ended first.
  while (const auto signal = m_signals->next(-1, 0)) {
    if (signal->ssi_signo != SIGCHLD) ended.interruption = static_cast<int>(signal->ssi_signo);
  }
  return ended;
}

}  // namespace clmux::ctl
