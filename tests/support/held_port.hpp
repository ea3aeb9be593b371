#pragma once

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <string>
#include <utility>

#include <gtest/gtest.h>

namespace clmux::test {

/// A port on the loopback address, which nothing else can have while this lives.
class held_port {
 public:
  held_port() {
    socklen_t size = sizeof m_address;
    EXPECT_EQ(::bind(m_socket, reinterpret_cast<sockaddr*>(&m_address), size), 0);
    ::getsockname(m_socket, reinterpret_cast<sockaddr*>(&m_address), &size);
  }
  held_port(const held_port&) = delete;
  ~held_port() { let_go(); }

  void let_go() { ::close(std::exchange(m_socket, -1)); }
  [[nodiscard]] std::string settings() const {
    return "[metrics]\nenabled = true\nport = " + std::to_string(ntohs(m_address.sin_port)) + "\n";
  }

  /// Empty if nothing listens.
  [[nodiscard]] std::string scrape() const {
    const int connection = ::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    const std::string_view request = "GET /metrics HTTP/1.0\r\n\r\n";
    std::string reply;
    if (::connect(connection, reinterpret_cast<const sockaddr*>(&m_address), sizeof m_address) == 0 &&
        ::send(connection, request.data(), request.size(), MSG_NOSIGNAL) > 0) {
      std::array<char, 4096> block{};
      for (ssize_t size = 0; (size = ::read(connection, block.data(), block.size())) > 0;)
        reply.append(block.data(), static_cast<std::size_t>(size));
    }
    ::close(connection);
    return reply;
  }

 private:
  int m_socket = ::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  sockaddr_in m_address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
};

}  // namespace clmux::test
