// The supervisor's side of `session.sock`. The first byte says which descriptors ride on the packet that the rest is.

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include <future>
#include <thread>

#include <spdlog/spdlog.h>

#include "common/os/packet_socket.hpp"
#include "common/os/segment.hpp"
#include "server/supervisor/accept/acceptor.hpp"
#include "server/supervisor/accept/hello_handler.hpp"
#include "server/supervisor/admin/administration.hpp"
#include "tests/fuzz/target.hpp"
#include "tests/support/process.hpp"

namespace clmux::test::fuzz {
namespace {

using namespace supervisor;
using common::descriptor;

/// A supervisor with two devices, the second of which has a `node`. It allows no session, and so starts no worker.
[[noreturn]] void serve(const std::string& directory, std::promise<void>& ready) {
  configuration config;
  config.limits.set_user_sessions(0);
  v1::DeviceList devices;
  devices.add_devices();
  devices.add_devices()->set_index(1);
  devices.mutable_devices(1)->set_node("/dev/null");

  const auto loop = event_loop::create().value();
  const auto sockets = socket_directory::claim(directory).value();
  limit_policy limits{config};
  worker_pool pool{*loop, plan_devices(config, devices), limits, config.idle_timeout, [] {}};
  std::optional<hello_handler> front;
  const auto on_hello = [&](caller guest, const v1::Hello& hello) { front->receive(std::move(guest), hello); };
  acceptor entrance{*loop, config.access, limits, {.on_hello = on_hello}};
  grants granted{pool, limits, entrance, directory};
  administration desk{*loop, pool, limits, granted, std::nullopt, [] { return v1::ReloadReply{}; }};
  const auto rpc = rpc_server::start(*loop, desk, devices).value();
  front.emplace(*loop, pool, *rpc, devices);
  require(entrance.open(*sockets).has_value(), "the sockets open");
  ready.set_value();
  static_cast<void>(loop->run());
  std::abort();
}

descriptor connect_to_supervisor() {
  static const temporary_directory directory;
  static const sockaddr_un address = [] {
    static std::promise<void> ready;
    spdlog::set_level(spdlog::level::off);
    std::thread{[] { serve(directory.path(), ready); }}.detach();
    ready.get_future().wait();
    return common::socket_address(directory.path() / common::session_socket_name).value();
  }();
  descriptor socket{::socket(AF_UNIX, SOCK_SEQPACKET, 0)};
  require(::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0, "it listens");
  return socket;
}

/// Two bits choose each of up to four descriptors.
void send_raw(const descriptor& socket, std::string packet, unsigned choices) {
  static const std::array files{common::create_segment(4096).value(), descriptor{::open("/dev/null", O_RDWR)},
                                descriptor{::open("/dev/null", O_PATH)}};
  std::vector<int> attached;
  for (; choices % 4 != 0; choices /= 4) attached.push_back(files.at(choices % 4 - 1).get());

  iovec data{packet.data(), packet.size()};
  msghdr header{.msg_iov = &data, .msg_iovlen = 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(4 * sizeof(int))> control{};
  if (const std::size_t size = attached.size() * sizeof(int); size != 0) {
    header.msg_control = control.data();
    header.msg_controllen = CMSG_SPACE(size);
    *CMSG_FIRSTHDR(&header) = {CMSG_LEN(size), SOL_SOCKET, SCM_RIGHTS};
    std::memcpy(CMSG_DATA(CMSG_FIRSTHDR(&header)), attached.data(), size);
  }
  require(::sendmsg(socket.get(), &header, MSG_NOSIGNAL) > 0, "it takes a packet");
}

}  // namespace

void try_input(std::string_view input) {
  if (input.size() < 2) return;
  const std::string packet{input.substr(1)};
  const descriptor socket = connect_to_supervisor();
  send_raw(socket, packet, static_cast<unsigned char>(input[0]));

  pollfd watched{socket.get(), POLLIN};
  require(TEMP_FAILURE_RETRY(::poll(&watched, 1, static_cast<int>(patience.count()))) == 1, "it answers in time");
  v1::Welcome welcome;
  require(common::receive_packet(socket, welcome, common::blocking::no).has_value(), "it answers before it hangs up");
  require(welcome.version() >= 1 && welcome.version() <= common::protocol_version,
          "it answers in a version that it speaks");
  if (welcome.has_error()) return require(!welcome.error().message().empty(), "a refusal has a reason");

  v1::Hello hello;
  require(hello.ParseFromString(packet) && hello.version() != 0, "only a Hello is welcome");
  require(welcome.has_devices() == hello.has_list_devices() && welcome.has_admitted() == hello.has_administer() &&
              welcome.has_fate() == hello.has_inquire() && !hello.has_attach(),
          "the answer fits the purpose");
}

std::vector<std::string> examples() {
  std::vector<std::string> all;
  v1::Hello hello;
  hello.set_version(common::protocol_version);
  const auto keep = [&](char descriptors) { all.push_back(descriptors + hello.SerializeAsString()); };
  hello.mutable_list_devices();
  keep(0);
  hello.mutable_administer();
  keep(0);
  hello.mutable_inquire()->set_worker(1234);
  keep(0);
  hello.mutable_attach()->set_label("job");
  hello.mutable_attach()->set_ring(true);
  keep(0b01);
  hello.mutable_attach()->set_device(1);
  hello.mutable_attach()->set_node(true);
  keep(0b1001);
  return all;
}

}  // namespace clmux::test::fuzz
