#pragma once

// A real clmuxd whose workers the test plays, so that it can see each order and choose the moment of each report.

#include "clmux/internal/supervision.pb.h"
#include "common/os/segment.hpp"
#include "server/shared/activity.hpp"
#include "tests/integration/daemon/connections.hpp"

namespace clmux::test {

class puppet {
 public:
  struct adoption {
    internal::Adopt order;
    std::vector<descriptor> attachments;
  };

  explicit puppet(descriptor strings) : m_strings{std::move(strings)} {
    ucred process{};
    socklen_t size = sizeof process;
    ::getsockopt(m_strings.get(), SOL_SOCKET, SO_PEERCRED, &process, &size);
    m_pid = process.pid;
    v1::Error nothing;
    m_supervisor = std::move(common::receive_packet(m_strings, nothing, common::blocking::yes).value().at(0));
    m_start = next_order().start();
    m_activity = common::mapping::open(m_attachments.at(0)).value();
  }

  [[nodiscard]] pid_t pid() const { return m_pid; }
  [[nodiscard]] const internal::Start& start() const { return m_start; }
  [[nodiscard]] server::activity_record& activity() const {
    return *reinterpret_cast<server::activity_record*>(m_activity.value().bytes().data());
  }

  void await_order() const {
    if (!has_input(m_supervisor)) throw std::runtime_error{"no order came"};
  }

  internal::Order next_order() {
    await_order();
    internal::Order order;
    m_attachments = common::receive_packet(m_supervisor, order, common::blocking::no).value();
    return order;
  }

  /// The next order but for censuses, which go unanswered.
  adoption adopt() {
    internal::Order order = next_order();
    while (order.has_take_census()) order = next_order();
    if (!order.has_adopt()) throw std::runtime_error{"not an adoption: " + order.ShortDebugString()};
    return {order.adopt(), std::move(m_attachments)};
  }

  void answer_census() {
    internal::Report message;
    message.mutable_census()->set_number(next_order().take_census());
    report(message);
  }

  void report(const internal::Report& message) const {
    EXPECT_TRUE(common::send_packet(m_supervisor, message, common::blocking::yes));
  }

  void become_ready(bool landlock = true) const {
    internal::Report message;
    message.mutable_ready()->set_landlock(landlock);
    message.mutable_ready()->set_seccomp(true);
    report(message);
  }

  void retire(const std::string& reason) const {
    internal::Report message;
    message.set_retiring(reason);
    report(message);
  }

  void record_command(std::size_t lane, const internal::Adopt& owner, const std::string& kernel) const {
    server::lane_activity& record = activity().lanes.at(lane);
    record.commands.at(record.started++ % server::lane_depth)
        .store(common::session_id{owner.session()}, owner.pid(), owner.uid(), kernel);
  }

  void exit(char status) const { EXPECT_EQ(::send(m_strings.get(), &status, 1, MSG_NOSIGNAL), 1); }
  void crash() const { EXPECT_EQ(::kill(m_pid, SIGKILL), 0); }

 private:
  descriptor m_strings;
  descriptor m_supervisor;
  pid_t m_pid = 0;
  internal::Start m_start;
  std::optional<common::mapping> m_activity;
  /// Those of the latest order.
  std::vector<descriptor> m_attachments;
};

/// Its devices are real, since the real worker lists them. Declare it before its puppets, which exit when they go.
class puppet_theatre {
 public:
  explicit puppet_theatre(const std::string& config = {}) : server{config, {}, m_copy.clmuxd()} {
    const std::string path = server.dir() + "/stage";
    const sockaddr_un address = common::socket_address(path).value();
    EXPECT_EQ(::bind(m_stage.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
    EXPECT_EQ(::listen(m_stage.get(), SOMAXCONN), 0);
    m_copy.replace_worker("exec '" + test_path("puppet_worker") + "' '" + path + "'");
  }

  /// The next worker that the daemon starts.
  [[nodiscard]] puppet next() const {
    if (!has_input(m_stage)) throw std::runtime_error{"no worker started:\n" + server.log()};
    return puppet{descriptor{::accept4(m_stage.get(), nullptr, nullptr, SOCK_CLOEXEC)}};
  }

  [[nodiscard]] puppet next_ready() const {
    puppet worker = next();
    worker.become_ready();
    return worker;
  }

  [[nodiscard]] testing::AssertionResult logs(std::initializer_list<std::string> parts) const {
    static_cast<void>(eventually([&] { return mentions(server.log(), parts); }));
    return mentions(server.log(), parts);
  }

 private:
  installation m_copy;
  descriptor m_stage{::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0)};

 public:
  daemon server;
};

}  // namespace clmux::test
