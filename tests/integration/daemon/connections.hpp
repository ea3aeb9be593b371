#pragma once

// Talking to a daemon without the library.

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <future>

#include <grpcpp/create_channel_posix.h>
#include <grpcpp/generic/generic_stub.h>
#include <nlohmann/json.hpp>

#include "clmux/v1/control.grpc.pb.h"
#include "common/os/packet_socket.hpp"
#include "common/protocol/constants.hpp"
#include "common/protocol/handshake.hpp"
#include "tests/integration/daemon/checks.hpp"

namespace clmux::test {

namespace fs = std::filesystem;
using common::descriptor;
using nlohmann::json;

inline descriptor connect_to(const daemon& server, const char* name = common::session_socket_name,
                             int type = SOCK_SEQPACKET) {
  const sockaddr_un address = common::socket_address(server.dir() + "/" + name).value();
  descriptor socket{::socket(AF_UNIX, type | SOCK_CLOEXEC, 0)};
  if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    throw std::system_error{errno, std::generic_category(), "connect"};
  }
  return socket;
}

inline descriptor connect_anonymously(const daemon& server) {
  return connect_to(server, common::control_socket_name, SOCK_STREAM);
}

inline std::shared_ptr<grpc::Channel> channel_over(descriptor socket) {
  ::fcntl(socket.get(), F_SETFL, O_NONBLOCK);
  return grpc::CreateInsecureChannelFromFd("clmuxd", socket.release());
}

inline v1::Hello attach_hello(const std::string& label = {}, std::uint32_t device = 0) {
  v1::Hello hello;
  hello.set_version(common::protocol_version);
  hello.mutable_attach()->set_device(device);
  hello.mutable_attach()->set_label(label);
  return hello;
}

inline bool has_input(const descriptor& socket) {
  pollfd watched{socket.get(), POLLIN};
  return ::poll(&watched, 1, static_cast<int>(patience.count())) == 1;
}

inline bool is_hung_up(const descriptor& socket) {
  pollfd watched{socket.get(), POLLRDHUP};
  return ::poll(&watched, 1, static_cast<int>(patience.count())) == 1;
}

inline v1::Welcome answer_on(const descriptor& socket) {
  v1::Welcome welcome;
  EXPECT_TRUE(has_input(socket) && common::receive_packet(socket, welcome, common::blocking::no));
  return welcome;
}

/// Sends the Hello as it is, and does not wait.
inline descriptor greet(const daemon& server, const v1::Hello& hello) {
  descriptor socket = connect_to(server);
  EXPECT_TRUE(common::send_packet(socket, hello, common::blocking::yes));
  return socket;
}

inline std::string refusal(const daemon& server, const v1::Hello& hello) {
  return answer_on(greet(server, hello)).error().message();
}

/// A connection and what came with its Welcome.
struct link {
  link(descriptor connected, const v1::Hello& hello) : socket{std::move(connected)} {
    auto answer = common::say_hello(socket, hello);
    if (!answer) throw std::runtime_error{answer.error().message};
    greeting = std::move(*answer);
  }

  descriptor socket;
  common::greeting greeting;
};

inline link attach(const daemon& server, const std::string& label = {}) {
  return {connect_to(server), attach_hello(label)};
}

inline link administer(descriptor socket) {
  v1::Hello hello;
  hello.mutable_administer();
  return {std::move(socket), hello};
}

inline grpc::StatusCode get_status(const std::shared_ptr<grpc::Channel>& channel, const std::string& token,
                                   v1::Status& reply) {
  grpc::ClientContext call;
  if (!token.empty()) call.AddMetadata(common::token_key, token);
  return v1::Admin::Stub{channel}.GetStatus(&call, {}, &reply).error_code();
}

inline json await_counts(const daemon& server, std::size_t sessions, std::size_t workers) {
  return server.await_status([&](const json& status) {
    return status.at("sessions").size() == sessions && status.at("workers").size() == workers;
  });
}

inline pid_t only_worker(const daemon& server) {
  const json workers = server.status().at("workers");
  EXPECT_EQ(workers.size(), 1U);
  return workers.at(0).at("pid");
}

inline std::ptrdiff_t count_entries(const fs::path& directory) {
  return std::distance(fs::directory_iterator{directory}, {});
}

inline testing::AssertionResult is_refused(const descriptor& socket, v1::ErrorCode code,
                                           std::initializer_list<std::string> parts) {
  const v1::Welcome welcome = answer_on(socket);
  if (welcome.error().code() == code) return mentions(welcome.error().message(), parts);
  return testing::AssertionFailure() << "the answer is " << welcome.ShortDebugString().substr(0, 300);
}

/// Whether gRPC's health service says SERVING.
inline bool is_healthy(const daemon& server, const std::string& service = {}) {
  grpc::ClientContext call;
  grpc::Slice bytes{"\x0a" + std::string(1, static_cast<char>(service.size())) + service};
  const grpc::ByteBuffer request{&bytes, 1};
  grpc::ByteBuffer reply;
  std::promise<bool> answered;
  grpc::GenericStub health{channel_over(connect_anonymously(server))};
  health.UnaryCall(&call, "/grpc.health.v1.Health/Check", {}, &request, &reply,
                   [&](const grpc::Status& status) { answered.set_value(status.ok()); });
  EXPECT_TRUE(answered.get_future().get() && reply.DumpToSingleSlice(&bytes).ok());
  return std::string(bytes.begin(), bytes.end()) == "\x08\x01";
}

inline outcome control(const daemon& server, std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), product_path("clmuxctl"));
  return run(std::move(arguments), server.client_environment());
}

// Other users, for tests that run as root.

inline constexpr uid_t alice = 61001;
inline constexpr uid_t bob = 61002;

inline void open_to_all(const daemon& server) {
  fs::permissions(server.dir(), fs::perms{0755});
  fs::permissions(server.dir() + "/session.sock", fs::perms{0666});
}

inline descriptor connect_as(uid_t user, const daemon& server) {
  open_to_all(server);
  EXPECT_EQ(::seteuid(user), 0);
  auto connected = std::async(std::launch::deferred, [&] { return connect_to(server); });
  connected.wait();  // Holds back any exception until the user is restored.
  EXPECT_EQ(::seteuid(0), 0);
  return connected.get();
}

inline descriptor greet_as(uid_t user, const daemon& server, const v1::Hello& hello = attach_hello()) {
  descriptor socket = connect_as(user, server);
  // A daemon that refuses the user may have hung up already.
  static_cast<void>(common::send_packet(socket, hello, common::blocking::yes));
  return socket;
}

/// Runs clmuxctl as the user, whose own group has the same number.
inline outcome control_as(uid_t user, const std::string& directory, std::vector<std::string> arguments,
                          gid_t other_group = 0) {
  // The build tree may be closed to other users.
  const temporary_directory copy;
  fs::permissions(copy.path(), fs::perms{0755});
  fs::copy_file(product_path("clmuxctl"), copy.path() / "clmuxctl");
  const std::string id = std::to_string(user);
  arguments.insert(arguments.begin(),
                   {"setpriv", "--reuid", id, "--regid", id, "--groups",
                    std::to_string(other_group == 0 ? user : other_group), copy.path() / "clmuxctl"});
  return run(std::move(arguments), {{"CLMUX_DIR", directory}});
}

}  // namespace clmux::test
