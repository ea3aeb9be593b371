#pragma once

#include <sys/types.h>

#include <memory>
#include <string>
#include <vector>

#include "common/os/descriptor.hpp"

namespace clmux::supervisor {

/// `$CLMUX_DIR`; else, except for root, `$XDG_RUNTIME_DIR/clmux`; else the system's.
std::string default_directory();

/// One daemon's sole use of a directory, and its listening sockets there, which never block.
/// Those that systemd has passed to the process are used as they are. The destructor removes every file that it made.
class socket_directory {
 public:
  /// If another daemon has the directory, this fails and touches nothing.
  static common::result<std::unique_ptr<socket_directory>> claim(const std::string& path);
  ~socket_directory();

  [[nodiscard]] const std::string& path() const { return m_path; }
  [[nodiscard]] const common::descriptor& session_socket() const { return m_session_socket; }
  [[nodiscard]] const common::descriptor& control_socket() const { return m_control_socket; }
  /// Whether connections to the session socket outlast this daemon.
  [[nodiscard]] bool is_activated() const { return m_activated; }

 private:
  common::result<> take_passed_sockets();
  common::result<> lock();
  common::result<> listen(common::descriptor& socket, const char* name, int type, mode_t mode);

  std::string m_path;
  std::vector<std::string> m_files;
  common::descriptor m_lock;
  common::descriptor m_session_socket;
  common::descriptor m_control_socket;
  bool m_activated = false;
};

}  // namespace clmux::supervisor
