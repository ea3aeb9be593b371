#pragma once

#include <chrono>

#include "client/ctl/child.hpp"

namespace clmux::ctl {

/// Owns a daemon and its directory.
class private_daemon {
 public:
  explicit private_daemon(const signal_inbox& signals) : m_signals{signals} {}
  private_daemon(const private_daemon&) = delete;
  private_daemon& operator=(const private_daemon&) = delete;
  ~private_daemon();

  /// Returns 0 once it is serving and `$CLMUX_DIR` names it. Otherwise returns the status to exit with: a signal has
  /// come, or the daemon has refused to start and has said why.
  common::result<int> launch(const std::optional<std::string>& config_file);

 private:
  common::result<> make_directory();
  common::result<int> await_readiness(const common::descriptor& ready);
  void stop() const;
  [[nodiscard]] bool stop_with(int signal, std::chrono::seconds limit) const;

  const signal_inbox& m_signals;
  std::string m_directory;
  pid_t m_pid = 0;
};

/// Returns the status to exit with.
common::result<int> run_with_private_daemon(const std::optional<std::string>& config_file,
                                            const std::vector<std::string>& command);

}  // namespace clmux::ctl
