#include "common/os/descriptor.hpp"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstdint>

#include "common/os/shortage.hpp"
#include "common/os/standard_numbers.hpp"

namespace clmux::common {

void descriptor::reset(int number) {
  if (m_number >= 0) ::close(m_number);
  m_number = number;
  if (number < 0 || number > STDERR_FILENO) return;
  m_number = ::fcntl(number, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  ::close(number);
  if (m_number < 0) errno = EMFILE;
}

result<descriptor> make_doorbell() {
  descriptor doorbell{above_standard_numbers([] { return ::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); })};
  if (!doorbell) return fail_to_open("cannot create an eventfd");
  return doorbell;
}

void ring_doorbell(const descriptor& doorbell) { ::eventfd_write(doorbell.get(), 1); }

result<rpc_connection> make_rpc_connection() {
  std::array<std::uint64_t, 2> secret{};
  if (::getentropy(secret.data(), sizeof secret) != 0) return fail_system("cannot draw a token");
  // gRPC hangs on a blocking socket.
  std::array<int, 2> ends{};
  const standard_numbers_held meanwhile;
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends.data()) != 0) {
    return fail_system("cannot create a socket pair");
  }
  return rpc_connection{descriptor{ends[0]}, descriptor{ends[1]}, fmt::format("{:016x}{:016x}", secret[0], secret[1])};
}

}  // namespace clmux::common
