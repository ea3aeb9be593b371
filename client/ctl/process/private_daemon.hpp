#pragma once

#include <chrono>

#include "client/ctl/process/child.hpp"

namespace clmux::ctl {

/// Owns a daemon and its directory.
class private_daemon {
 public:
  explicit private_daemon(const signal_inbox& signals) : m_signals{signals} {}
  private_daemon(const private_daemon&) = delete;
  private_daemon& operator=(const private_daemon&) = delete;
  ~private_daemon();

  /// Returns a success once it is serving and `$CLMUX_DIR` names it. Otherwise returns how to end: a signal has
  /// come, or the daemon has refused to start and has said why.
  common::result<ending> launch(const std::optional<std::string>& config_file);

 private:
  common::result<> make_directory();
  common::result<ending> await_readiness(const common::descriptor& ready);
  void stop() const;
  [[nodiscard]] bool stop_with(int signal, std::chrono::seconds limit) const;

  const signal_inbox& m_signals;
  std::string m_directory;
  pid_t m_pid = 0;
};

/// Returns true if no daemon is running and a private one `may_stand_in`. Fails if a daemon is running but cannot be
/// used, or if `$CLMUX_DIR` names a directory with no daemon. It makes that variable absolute, since a command may
/// change its directory.
common::result<bool> lacks_daemon(bool may_stand_in);

struct run_plan {
  std::vector<std::string> command;
  std::optional<std::string> config_file;
  /// Whether the command sees clmux's OpenCL platforms. It then uses the daemon that is there, unless one is
  /// configured.
  bool opencl = false;
};

/// Unless it needs a private daemon, this process becomes the command. Otherwise returns how to end.
common::result<ending> run_command(const run_plan& plan);

}  // namespace clmux::ctl
