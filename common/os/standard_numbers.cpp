#include "common/os/standard_numbers.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <cerrno>

namespace clmux::common {
namespace {

constinit std::mutex placeholders_mutex;

/// Before any other handler is registered, so that `fork` takes this lock last.
[[gnu::constructor]] void keep_placeholders_from_children() {
  const auto unlock = [] { placeholders_mutex.unlock(); };
  ::pthread_atfork([] { placeholders_mutex.lock(); }, unlock, unlock);
}

}  // namespace

standard_numbers_held::standard_numbers_held() : m_turn{placeholders_mutex} {
  for (int number = 0; number <= STDERR_FILENO; ++number) {
    if (::fcntl(number, F_GETFD) >= 0) continue;
    const int placeholder = ::open("/", O_PATH | O_CLOEXEC);
    if (placeholder > STDERR_FILENO) {
      ::close(placeholder);
    } else if (placeholder >= 0) {
      m_is_held[static_cast<std::size_t>(placeholder)] = true;
    }
  }
}

standard_numbers_held::~standard_numbers_held() {
  const int cause = errno;
  for (int number = 0; number <= STDERR_FILENO; ++number) {
    // The program may have put a file of its own there meanwhile.
    if (m_is_held[static_cast<std::size_t>(number)] && (::fcntl(number, F_GETFL) & O_PATH) != 0) ::close(number);
  }
  errno = cause;
}

}  // namespace clmux::common
