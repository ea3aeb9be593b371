#pragma once

// A real daemon and real clients, whose workers have a fake of CUDA: see fake_cuda.hpp.

#include "tests/integration/moves/fake_cuda.hpp"
#include "tests/integration/watch/watching.hpp"

namespace clmux::test {

struct moving_client {
  process running;

  std::string operator()(const std::string& step) {
    running.write(step + '\n');
    return running.read_line();
  }
};

class moves : public testing::Test {
 protected:
  void serve(const std::string& config = copying, environment changes = {}) {
    changes[fake_cuda::directory_variable] = m_steering.path();
    m_copy.replace_worker("exec '" + test_path("fake_cuda_worker") + "'");
    ::unsetenv("CLMUX_TEST_BACKEND");
    m_server.emplace(config, changes, m_copy.clmuxd());
  }

  void TearDown() override {
    if (HasFailure() && m_server) std::cerr << m_server->log();
  }

  daemon& server() { return m_server.value(); }
  void tell(const char* file) const { static_cast<void>(m_steering.write(file, "")); }
  void untell(const char* file) const { std::filesystem::remove(m_steering.path() / file); }

  /// One whose latest results are only on the device.
  moving_client start(const environment& changes = {}) {
    moving_client client{process{{test_path("moving_client")}, server().client_environment(changes)}};
    EXPECT_EQ(client("advance"), "right");
    return client;
  }

  json session_of(const moving_client& client) {
    const auto pid = client.running.pid();
    const auto has_one = [&](const json& status) { return having(status.at("sessions"), "pid", pid).size() == 1; };
    return only(server().await_status(has_one).at("sessions"), "pid", pid);
  }
  std::string backend_of(const moving_client& client) { return session_of(client).at("backend"); }
  pid_t worker_of(const moving_client& client) { return session_of(client).at("worker_pid"); }

  void await_workers(std::size_t count) {
    server().await_status([&](const json& status) { return status.at("workers").size() == count; });
  }

  /// Leaves it waiting for the OpenCL worker, until `untell(delay_opencl)`.
  void begin_move(moving_client& client) {
    tell(fake_cuda::delay_opencl);
    EXPECT_EQ(client("submit"), "right");
    EXPECT_TRUE(eventually([&] { return count_in_log("started worker") == 2; }));
  }

  /// Leaves it stopped, with its handover unread.
  void stop_in_mid_move(moving_client& client) {
    begin_move(client);
    client.running.signal(SIGSTOP);
    untell(fake_cuda::delay_opencl);
    server().await_status(
        [&](const json& status) { return having(status.at("sessions"), "pid", client.running.pid()).empty(); });
  }

  std::size_t count_in_log(const std::string& part) {
    const std::string log = server().log();
    std::size_t count = 0;
    for (std::size_t at = log.find(part); at != std::string::npos; at = log.find(part, at + 1)) ++count;
    return count;
  }

 private:
  installation m_copy;
  temporary_directory m_steering;
  std::optional<daemon> m_server;
};

}  // namespace clmux::test
