#include "server/supervisor/accept/socket_directory.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "common/base/text.hpp"
#include "common/os/packet_socket.hpp"
#include "common/protocol/constants.hpp"

namespace clmux::supervisor {
namespace {

using common::error_code;
using common::printable;
using common::result;

tl::unexpected<common::error> cannot_create(const std::string& path, int cause) {
  return common::fail(error_code::runtime, "cannot create {}: {}: choose another directory with --dir or CLMUX_DIR",
                      printable(path), std::generic_category().message(cause));
}

}  // namespace

std::string default_directory() {
  if (const char* chosen = std::getenv("CLMUX_DIR"); chosen != nullptr && *chosen != '\0') return chosen;
  const char* runtime = std::getenv("XDG_RUNTIME_DIR");
  if (::geteuid() != 0 && runtime != nullptr && *runtime != '\0') return std::string{runtime} + "/clmux";
  return common::system_directory;
}

result<std::unique_ptr<socket_directory>> socket_directory::claim(const std::string& path) {
  if (const auto fits = common::socket_address(path + "/" + common::session_socket_name); !fits) {
    return common::fail(error_code::invalid, "{}", printable(fits.error().message));
  }
  std::error_code failure;
  std::filesystem::create_directories(path, failure);
  if (failure) return cannot_create(path, failure.value());

  auto claimed = std::make_unique<socket_directory>();
  socket_directory& self = *claimed;
  self.m_path = path;
  return self.lock()
      .and_then([&] { return self.take_passed_sockets(); })
      .and_then([&] { return self.listen(self.m_session_socket, common::session_socket_name, SOCK_SEQPACKET, 0660); })
      .and_then([&] { return self.listen(self.m_control_socket, common::control_socket_name, SOCK_STREAM, 0666); })
      .map([&] { return std::move(claimed); });
}

result<std::unique_ptr<socket_directory>> socket_directory::for_grant(const std::string& path) {
  auto made = std::make_unique<socket_directory>();
  made->m_path = path;
  return made->listen(made->m_session_socket, common::session_socket_name, SOCK_SEQPACKET, 0666).map([&] {
    return std::move(made);
  });
}

socket_directory::~socket_directory() {
  // The lock's file goes last, or a successor's sockets could be removed.
  for (auto file = m_files.rbegin(); file != m_files.rend(); ++file) {
    if (!file->is_lost()) ::unlink(file->path.c_str());
  }
}

bool socket_directory::own_file::is_lost() const {
  struct stat state {};
  if (::lstat(path.c_str(), &state) != 0) return errno == ENOENT || errno == ENOTDIR;
  return state.st_dev != device || state.st_ino != inode;
}

std::optional<std::string> socket_directory::lost_file() const {
  const auto lost = std::ranges::find_if(m_files, &own_file::is_lost);
  return lost != m_files.end() ? std::optional{lost->path} : std::nullopt;
}

result<> socket_directory::lock() {
  // A private file, since anyone who can read the directory could lock that and keep the daemon out.
  const std::string file = m_path + "/clmuxd.lock";
  struct stat state {};
  // A daemon that is leaving may remove the file between the open and the lock.
  while (state.st_nlink == 0) {
    const int opened = ::open(file.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (opened < 0) return cannot_create(file, errno);
    m_lock.reset(opened);
    if (::flock(opened, LOCK_EX | LOCK_NB) != 0 || ::fstat(opened, &state) != 0) {
      if (errno != EWOULDBLOCK) return cannot_create(file, errno);
      return common::fail(error_code::runtime,
                          "another clmuxd is running in {}: stop it, or choose another directory with --dir",
                          printable(m_path));
    }
  }
  m_files.push_back({file, state.st_dev, state.st_ino});
  return {};
}

result<> socket_directory::take_passed_sockets() {
  const int count = sd_listen_fds(1);
  for (int number = SD_LISTEN_FDS_START; number < SD_LISTEN_FDS_START + count; ++number) {
    const auto is = [&](const char* name, int type) {
      const std::filesystem::path file = (std::filesystem::absolute(m_path) / name).lexically_normal();
      return sd_is_socket_unix(number, type, 1, file.c_str(), 0) > 0;
    };
    const bool is_session = is(common::session_socket_name, SOCK_SEQPACKET);
    if (!is_session && !is(common::control_socket_name, SOCK_STREAM)) {
      return common::fail(error_code::invalid,
                          "systemd has passed a socket that is not one of those in {}: make --dir agree with "
                          "`ListenSequentialPacket` for {} and `ListenStream` for {}",
                          printable(m_path), common::session_socket_name, common::control_socket_name);
    }
    ::fcntl(number, F_SETFL, ::fcntl(number, F_GETFL) | O_NONBLOCK);
    (is_session ? m_session_socket : m_control_socket).reset(number);
    m_activated |= is_session;
  }
  return {};
}

result<> socket_directory::listen(common::descriptor& socket, const char* name, int type, mode_t mode) {
  if (socket) return {};
  const std::string file = m_path + "/" + name;
  const auto address = common::socket_address(file);
  if (!address) return common::pass_on(address);
  // With the lock held, a socket here is a dead daemon's.
  struct stat state {};
  if (::lstat(file.c_str(), &state) == 0) {
    if (!S_ISSOCK(state.st_mode)) return cannot_create(file, EEXIST);
    ::unlink(file.c_str());
  }
  socket.reset(::socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!socket || ::bind(socket.get(), reinterpret_cast<const sockaddr*>(&*address), sizeof *address) != 0 ||
      ::lstat(file.c_str(), &state) != 0) {
    return cannot_create(file, errno);
  }
  m_files.push_back({file, state.st_dev, state.st_ino});
  // Nobody can connect before `listen`, so the mode is set in time.
  if (::chmod(file.c_str(), mode) != 0 || ::listen(socket.get(), SOMAXCONN) != 0) return cannot_create(file, errno);
  return {};
}

}  // namespace clmux::supervisor
