// Optional features, where a test needs a daemon or a driver of its own.

#include <nlohmann/json.hpp>

#include "tests/integration/opencl/fixture.hpp"
#include "tests/support/mentions.hpp"

namespace clmux::test {
namespace {

class opencl_features : public testing::Test {
 protected:
  static std::vector<std::string> playing(const std::string& name, const std::string& argument = {}) {
    return {test_path("opencl_test"), "--role", name, argument};
  }

  static std::string next_line(process& client) {
    client.write("\n");
    return client.read_line();
  }

  static bool has_svm() { return opencl_devices().at(0).getInfo<CL_DEVICE_SVM_CAPABILITIES>() != 0; }

  /// Empty unless that runtime of Intel's is installed.
  environment intel_driver(const std::string& runtime, const std::string& library) const {
    const char* root = std::getenv("CLMUX_INTEL_RUNTIMES");
    const std::filesystem::path libraries =
        std::filesystem::absolute(root != nullptr ? root : "none") / runtime / "lib";
    if (!exists(libraries)) return {};
    // It needs its own, newer libstdc++.
    create_symlink(libraries / "libstdc++.so.6", m_overrides.path() / "libstdc++.so.6");
    return {{"OCL_ICD_VENDORS", libraries / "intel-ocl-cpu" / library}, {"LD_LIBRARY_PATH", m_overrides.path()}};
  }

 private:
  temporary_directory m_overrides;
};

TEST_F(opencl_features, stored_pointers_outlive_a_replacement_a_restart_and_a_crash) {
  if (!has_svm()) GTEST_SKIP() << "the device has no SVM";
  daemon server;
  process client{playing("advance_chain"), server.opencl_environment()};
  client.read_line();
  EXPECT_EQ(next_line(client), "0 21 1");

  const std::string device = server.status().at("sessions").at(0).at("device").dump();
  ASSERT_EQ(run({product_path("clmuxctl"), "drain", "--evict", "--wait", device}, server.client_environment()).status,
            0);
  ASSERT_EQ(run({product_path("clmuxctl"), "resume", device}, server.client_environment()).status, 0);
  EXPECT_EQ(next_line(client), "0 22 2");

  server.stop();
  server.start();
  EXPECT_EQ(next_line(client), "0 23 3");

  // With no command pending, a session that has nothing on the device ends, and the next has only what the library
  // gives it. The library closes the old one's sockets once it knows.
  const auto descriptors = [&] {
    return std::distance(std::filesystem::directory_iterator{"/proc/" + std::to_string(client.pid()) + "/fd"}, {});
  };
  const auto before = descriptors();
  const pid_t worker = server.status().at("sessions").at(0).at("worker_pid");
  ::kill(worker, SIGKILL);
  server.await_status([&](const nlohmann::json& now) {
    return now.at("sessions").empty() ? descriptors() < before : now.at("sessions").at(0).at("worker_pid") != worker;
  });
  EXPECT_EQ(next_line(client), "0 24 4") << client.errors();
}

TEST_F(opencl_features, a_dead_clients_kernel_keeps_the_memory_that_it_reaches_through_pointers) {
  if (!has_svm()) GTEST_SKIP() << "the device has no SVM";
  const daemon server{"[limits]\norphan_time = '100 s'\n"};
  process bystander{playing("advance_chain"), server.opencl_environment()};
  bystander.read_line();
  const nlohmann::json worker = server.status().at("workers").at(0);
  ASSERT_EQ(run(playing("abandon_chain"), server.opencl_environment()).status, 0);
  const nlohmann::json after = server.await_status([&](const nlohmann::json& now) {
    return !now.at("workers").empty() && now.at("workers").at(0).at("segments") == worker.at("segments");
  });
  EXPECT_EQ(after.at("workers").at(0).at("pid"), worker.at("pid"));
  EXPECT_EQ(next_line(bystander), "0 21 1");
  EXPECT_FALSE(mentions(server.log(), {"SIGSEGV"}));
}

TEST_F(opencl_features, svm_counts_towards_the_limits_until_it_is_freed) {
  if (!has_svm()) GTEST_SKIP() << "the device has no SVM";
  const daemon server{"[limits]\nsession_memory = '1 MiB'\n"};
  const outcome ended = run(playing("allocate_svm", "600000"), server.opencl_environment());
  EXPECT_EQ(ended.output, "1 0\n1 0\n");
  EXPECT_TRUE(mentions(ended.errors, {"`session_memory`"}));
}

TEST_F(opencl_features, the_host_is_told_of_sub_groups_uneven_groups_and_variables_as_intels_runtime_has_them) {
  const environment driver = intel_driver("cpu", "libintelocl.so");
  if (driver.empty()) GTEST_SKIP() << "it needs CLMUX_INTEL_RUNTIMES";
  const daemon server{"", driver};
  for (const auto& [name, part] : {std::pair{"describe_sub_groups", "4 18\n4 18\n4 12 "},
                                   {"describe_other_features", "\n100\n0\n0 40 51\n0\n3 3 3 2 2\n-54\n"}}) {
    const outcome ended = run(playing(name), server.opencl_environment());
    EXPECT_TRUE(mentions(ended.output, {part})) << ended.errors;
    EXPECT_EQ(ended.output, run(playing(name), driver).output);
  }
}

TEST_F(opencl_features, the_reading_of_a_variable_fails_if_its_worker_dies_meanwhile) {
  const environment driver = intel_driver("cpu", "libintelocl.so");
  if (driver.empty()) GTEST_SKIP() << "it needs CLMUX_INTEL_RUNTIMES";
  const daemon server{"", driver};
  process client{playing("read_variable"), server.opencl_environment()};
  EXPECT_EQ(next_line(client), "reading");
  EXPECT_EQ(client.read_line(), "1");
  const pid_t worker = server.status().at("workers").at(0).at("pid");
  ::kill(worker, SIGSTOP);
  const auto is_silent = [](const nlohmann::json& now) { return !now.at("workers").at(0).at("responding"); };
  server.await_status(is_silent);
  EXPECT_EQ(next_line(client), "reading");
  ::kill(worker, SIGKILL);
  EXPECT_EQ(client.read_line(), "lost");
}

TEST_F(opencl_features, programs_whose_kernels_need_each_other_take_turns_under_automatic_leases) {
  const environment driver = intel_driver("fpga-emulator", "libintelocl_emu.so");
  if (driver.empty()) GTEST_SKIP() << "it needs CLMUX_INTEL_RUNTIMES";
  const daemon server{"", driver};
  const environment leasing = server.opencl_environment({{"CLMUX_LEASE", "1"}});
  process first{playing("stream_through_channel"), leasing};
  process second{playing("stream_through_channel"), leasing};
  ASSERT_EQ(next_line(first), "reading");
  for (const char* sum : {"5050", "10100"}) {
    for (const auto& [holder, waiter] : {std::pair{&first, &second}, {&second, &first}}) {
      waiter->write("\n");
      const std::vector<std::string> why{product_path("clmuxctl"), "why", std::to_string(waiter->pid())};
      ASSERT_TRUE(eventually(
          [&] { return mentions(run(why, server.client_environment()).output, {"it waits for the lease"}); }));
      EXPECT_EQ(waiter->output(), "");
      EXPECT_EQ(next_line(*holder), sum);
      ASSERT_EQ(waiter->read_line(), "reading");
    }
  }
  EXPECT_EQ(next_line(first), "15150");
}

TEST_F(opencl_features, a_wrapped_command_gets_a_list_of_devices_for_dpcpp_unless_it_has_one) {
  const auto list_with = [](const std::optional<std::string>& own) {
    return run({product_path("clmuxctl"), "run", "--opencl", "--", "printenv", "SYCL_DEVICE_ALLOWLIST"},
               own_daemon().client_environment({{"SYCL_DEVICE_ALLOWLIST", own}}))
        .output;
  };
  EXPECT_EQ(list_with(std::nullopt), "BackendName:opencl\n");
  EXPECT_EQ(list_with("DeviceType:cpu"), "DeviceType:cpu\n");
}

}  // namespace
}  // namespace clmux::test
