// Stands in for clmux-worker: gives its supervisor's socket to the test that listens at argv[1], and exits with the
// status that the test sends back.

#include <sys/socket.h>
#include <unistd.h>

#include <array>

#include "clmux/v1/error.pb.h"
#include "common/os/packet_socket.hpp"

int main(int, char** argv) {
  using namespace clmux;
  constexpr int supervisor_socket = 3;
  const sockaddr_un address = common::socket_address(argv[1]).value();
  const common::descriptor test{::socket(AF_UNIX, SOCK_SEQPACKET, 0)};
  char status = 1;
  const bool told = ::connect(test.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 &&
                    common::send_packet(test, v1::Error{}, common::blocking::yes, std::array{supervisor_socket}) &&
                    ::read(test.get(), &status, 1) == 1;
  return told ? status : 1;
}
