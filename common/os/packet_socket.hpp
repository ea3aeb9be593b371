#pragma once

#include <sys/un.h>

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "common/os/descriptor.hpp"

namespace clmux::common {

// One protobuf message, and the descriptors that ride on it, in each packet of a SOCK_SEQPACKET socket.

enum class blocking : bool { no, yes };

/// Fails if the path is too long for a socket.
result<sockaddr_un> socket_address(const std::string& path);

result<> send_bytes(const descriptor& socket, std::string bytes, blocking mode, std::span<const int> attachments);
result<std::vector<descriptor>> receive_bytes(const descriptor& socket, blocking mode,
                                              const std::function<bool(const std::string&)>& parse);

/// With `blocking::no`, a full socket fails as `would_block`. Never raises SIGPIPE.
template <typename Message>
result<> send_packet(const descriptor& socket, const Message& message, blocking mode,
                     std::span<const int> attachments = {}) {
  return send_bytes(socket, message.SerializeAsString(), mode, attachments);
}

/// Fills `message` and returns its descriptors, which are close-on-exec. It fails as `would_block` if nothing
/// has come, `hung_up` if the peer has closed, and `no_descriptors` if there was no room for the descriptors of a
/// message that has nevertheless been filled. One thread at a time may receive from a socket.
template <typename Message>
result<std::vector<descriptor>> receive_packet(const descriptor& socket, Message& message, blocking mode) {
  return receive_bytes(socket, mode, [&](const std::string& bytes) { return message.ParseFromString(bytes); });
}

}  // namespace clmux::common
