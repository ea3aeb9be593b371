#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/os/descriptor.hpp"

namespace clmux::supervisor {

/// `$CLMUX_DIR`; else, except for root, `$XDG_RUNTIME_DIR/clmux`; else the system's.
std::string default_directory();

/// One daemon's sole use of a directory, and its listening sockets there, which never block.
/// Those that systemd has passed to the process are used as they are. The destructor removes the files that it made,
/// unless others have taken their place.
class socket_directory {
 public:
  /// If another daemon has the directory, this fails and touches nothing.
  static common::result<std::unique_ptr<socket_directory>> claim(const std::string& path);
  /// Only a session socket, open to all, in a directory below one that has been claimed.
  static common::result<std::unique_ptr<socket_directory>> for_grant(const std::string& path);
  ~socket_directory();

  [[nodiscard]] const std::string& path() const { return m_path; }
  [[nodiscard]] const common::descriptor& session_socket() const { return m_session_socket; }
  [[nodiscard]] const common::descriptor& control_socket() const { return m_control_socket; }
  /// A file that it made, and that has since been removed or replaced.
  [[nodiscard]] std::optional<std::string> lost_file() const;
  /// Whether connections to the session socket outlast this daemon.
  [[nodiscard]] bool is_activated() const { return m_activated; }

 private:
  /// The daemon keeps each open, so no other file can get its inode.
  struct own_file {
    std::string path;
    dev_t device = 0;
    ino_t inode = 0;

    [[nodiscard]] bool is_lost() const;
  };

  common::result<> take_passed_sockets();
  common::result<> lock();
  common::result<> listen(common::descriptor& socket, const char* name, int type, mode_t mode);

  std::string m_path;
  std::vector<own_file> m_files;
  common::descriptor m_lock;
  common::descriptor m_session_socket;
  common::descriptor m_control_socket;
  bool m_activated = false;
};

}  // namespace clmux::supervisor
