#include "common/os/packet_socket.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cassert>
#include <cstring>

#include "common/os/shortage.hpp"
#include "common/os/standard_numbers.hpp"

namespace clmux::common {
namespace {

constexpr std::size_t max_attachments = 4;

// An empty packet could not be told from the end of the connection, so an empty message travels as this: a field that
// no message has, which parsers skip.
constexpr std::string_view empty_message{"\xf8\x7f\x00", 3};

struct alignas(cmsghdr) control_block {
  std::array<char, CMSG_SPACE(max_attachments * sizeof(int))> bytes{};
};

int flags_for(blocking mode) { return mode == blocking::no ? MSG_DONTWAIT : 0; }

std::vector<descriptor> take_attachments(msghdr& header) {
  std::vector<descriptor> attachments;
  for (cmsghdr* part = CMSG_FIRSTHDR(&header); part != nullptr; part = CMSG_NXTHDR(&header, part)) {
    if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS) continue;
    for (std::size_t at = 0; at < part->cmsg_len - CMSG_LEN(0); at += sizeof(int)) {
      int number = -1;
      std::memcpy(&number, CMSG_DATA(part) + at, sizeof number);
      attachments.emplace_back(number);
    }
  }
  return attachments;
}

}  // namespace

result<sockaddr_un> socket_address(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.size() >= sizeof address.sun_path) {
    return fail(error_code::invalid, "the socket path {} is longer than {} bytes: choose a shorter directory", path,
                sizeof address.sun_path - 1);
  }
  path.copy(address.sun_path, path.size());
  return address;
}

result<> send_bytes(const descriptor& socket, std::string bytes, blocking mode, std::span<const int> attachments) {
  assert(attachments.size() <= max_attachments);
  if (bytes.empty()) bytes = empty_message;
  iovec data{bytes.data(), bytes.size()};
  msghdr header{.msg_iov = &data, .msg_iovlen = 1};
  control_block control;
  if (!attachments.empty()) {
    header.msg_control = control.bytes.data();
    header.msg_controllen = CMSG_SPACE(attachments.size_bytes());
    cmsghdr* part = CMSG_FIRSTHDR(&header);
    part->cmsg_level = SOL_SOCKET;
    part->cmsg_type = SCM_RIGHTS;
    part->cmsg_len = CMSG_LEN(attachments.size_bytes());
    std::memcpy(CMSG_DATA(part), attachments.data(), attachments.size_bytes());
  }
  if (TEMP_FAILURE_RETRY(::sendmsg(socket.get(), &header, MSG_NOSIGNAL | flags_for(mode))) < 0) {
    return fail_system("cannot send");
  }
  return {};
}

result<std::vector<descriptor>> receive_bytes(const descriptor& socket, blocking mode,
                                              const std::function<bool(const std::string&)>& parse) {
  const auto peek = [&] {
    return TEMP_FAILURE_RETRY(::recv(socket.get(), nullptr, 0, MSG_PEEK | MSG_TRUNC | flags_for(mode)));
  };
  ssize_t size = peek();
  // A peer that closed with unread packets is reported once, ahead of what it had sent.
  if (size < 0 && errno == ECONNRESET) size = peek();
  if (size <= 0) return fail_system("cannot receive", size == 0 ? ECONNRESET : errno);

  std::string bytes(static_cast<std::size_t>(size), '\0');
  iovec data{bytes.data(), bytes.size()};
  control_block control;
  msghdr header{
      .msg_iov = &data, .msg_iovlen = 1, .msg_control = control.bytes.data(), .msg_controllen = control.bytes.size()};
  const auto receive = [&] { return ::recvmsg(socket.get(), &header, MSG_CMSG_CLOEXEC | MSG_DONTWAIT); };
  if (TEMP_FAILURE_RETRY(above_standard_numbers(receive)) < 0) return fail_system("cannot receive");
  auto attachments = take_attachments(header);
  if (!parse(bytes)) return fail(error_code::invalid, "received a packet that is not clmux's");
  if ((header.msg_flags & MSG_CTRUNC) != 0 || !std::ranges::all_of(attachments, &descriptor::operator bool))
    return out_of_descriptors("cannot receive a descriptor");
  return attachments;
}

}  // namespace clmux::common
