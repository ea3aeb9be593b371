#include "tests/integration/watch/watching.hpp"

namespace clmux::test {
namespace {

namespace fs = std::filesystem;

/// A daemon with two GPUs of one name, whose driver starts its threads as ROCm does.
class like_gpus : public testing::Test {
 protected:
  void SetUp() override {
    constexpr const char* driver = "/etc/OpenCL/vendors/pocl.icd";
    if (!fs::exists(driver)) GTEST_SKIP() << "install pocl-opencl-icd";
    fs::create_directory(vendors());
    fs::copy_file(driver, vendors() / "pocl.icd");
    offer("01");
  }

  [[nodiscard]] fs::path vendors() const { return m_files.path() / "vendors"; }
  void offer(const char* order) const { static_cast<void>(m_files.write("order", order)); }

  [[nodiscard]] daemon start(const char* extension = "cl_khr_device_uuid", const char* platform = "Some GPUs") const {
    return daemon{"[confinement]\nread_paths = ['" + m_files.path().string() + "']",
                  {{"OCL_ICD_VENDORS", vendors()},
                   {"OCL_ICD_FILENAMES", std::nullopt},
                   {"OPENCL_LAYERS", test_path("liblike_gpus.so")},
                   {"POCL_DEVICES", "pthread pthread"},
                   {"GPU_MAX_HW_QUEUES", std::nullopt},
                   {"LIKE_GPUS_ORDER", m_files.path() / "order"},
                   {"LIKE_GPUS_EXTENSION", extension},
                   {"LIKE_GPUS_PLATFORM", platform}},
                  product_path("clmuxd"),
                  {"--state-dir", m_state.path()}};
  }

  void restart(daemon& server, const char* order) const {
    EXPECT_EQ(server.stop(), 0);
    offer(order);
    server.start();
  }

  static environment on(const std::string& device) { return {{"CLMUX_DEVICE", device}}; }

  static testing::AssertionResult opened_only(const daemon& server, int gpu) {
    if (mentions(server.log(), {"opens GPU " + std::to_string(1 - gpu)}))
      return testing::AssertionFailure() << server.log();
    return mentions(server.log(), {"opens GPU " + std::to_string(gpu)});
  }

  temporary_directory m_files;
  temporary_directory m_state;
};

TEST_F(like_gpus, a_worker_finds_its_own_wherever_the_driver_has_put_it) {
  for (const std::string extension :
       {"cl_khr_device_uuid", "cl_khr_pci_bus_info", "cl_amd_device_attribute_query", "cl_nv_device_attribute_query"}) {
    offer("01");
    const daemon server = start(extension.c_str());
    offer("10");
    const char* second =
        extension == "cl_khr_device_uuid" ? "GPU-F1010203-0400-0000-0000-000000000000" : "0000:f1:1d.5";
    EXPECT_EQ(run_client(server, {"known"}, on(second)), "right\n") << extension;
    EXPECT_TRUE(opened_only(server, 1)) << extension;
    offer("1");
    EXPECT_TRUE(mentions(run_client(server, {"known"}, on("0")), {"no longer offer device 0"})) << extension;
  }
}

TEST_F(like_gpus, a_client_and_its_account_follow_their_device_through_a_restart) {
  daemon server = start();
  process client = ready_client(server, {"keep"}, on("1"));
  const json id = ctl_json(server, {"devices"}).at("devices").at(1).at("id");
  restart(server, "10");
  client.write("\n");
  EXPECT_EQ(client.read_line(), "right");
  EXPECT_TRUE(opened_only(server, 1));
  await_no_sessions(server);
  json accounts = ctl_json(server, {"accounts"}).at("accounts");
  EXPECT_EQ(accounts.size(), 1U);
  EXPECT_EQ(only(accounts, "device", 0).at("launches"), 2);

  restart(server, "0");
  accounts = ctl_json(server, {"accounts"}).at("accounts");
  EXPECT_EQ(only(accounts, "device_id", id).at("device"), 1) << "a number that no present device has";
  restart(server, "01");
  EXPECT_EQ(only(ctl_json(server, {"accounts"}).at("accounts"), "device", 1).at("launches"), 2);
}

TEST_F(like_gpus, accounts_that_have_only_an_index_go_to_the_device_that_has_it_at_first) {
  // User 5 made 7 launches on device 1, and 9 on device 6.
  static_cast<void>(
      m_state.write("accounts.pb", "\x0a\x08\x08\x05\x18\x01\x22\x02\x10\x07\x0a\x08\x08\x05\x18\x06\x22\x02\x10\x09"));
  daemon server = start();
  EXPECT_FALSE(mentions(server.log(), {"damaged"}));
  restart(server, "10");
  const json accounts = ctl_json(server, {"accounts"}).at("accounts");
  EXPECT_EQ(only(accounts, "launches", 7).at("device"), 0);
  EXPECT_EQ(only(accounts, "launches", 9).at("device"), 6);
}

TEST_F(like_gpus, a_drain_stays_with_its_device_even_while_that_is_missing) {
  daemon server = start();
  EXPECT_EQ(ctl(server, {"drain", "1"}).status, 0);
  restart(server, "0");
  EXPECT_EQ(ctl(server, {"resume", "0"}).status, 0);
  restart(server, "10");
  EXPECT_EQ(only(server.status().at("devices"), "drained", true).at("index"), 0);
}

TEST_F(like_gpus, rocm_gets_its_queues_a_slash_for_its_loader_and_pinned_memory) {
  const daemon server = start("", "AMD Accelerated Parallel Processing");
  EXPECT_EQ(run_client(server, {"move_much"}), "right\n");
  EXPECT_TRUE(mentions(server.log(),
                       {"GPU_MAX_HW_QUEUES=16", "OCL_ICD_VENDORS=" + vendors().string() + "/\n", "wraps the host's"}));
}

TEST_F(like_gpus, the_loader_also_gets_a_slash_where_clmuxs_own_driver_is_hidden) {
  static_cast<void>(m_files.write("vendors/clmux.icd", icd_library()));
  const daemon server = start();
  EXPECT_EQ(run_client(server, {"known"}), "right\n");
  EXPECT_TRUE(mentions(server.log(), {"OCL_ICD_VENDORS=" + server.temporary_dir(), "/vendors/\n"}));
}

TEST_F(like_gpus, intels_driver_is_not_asked_to_wrap_memory_which_it_would_copy_to_the_device) {
  const daemon server = start("", "Intel(R) OpenCL Graphics");
  EXPECT_EQ(run_client(server, {"move_much"}), "right\n");
  EXPECT_FALSE(mentions(server.log(), {"wraps the host's"}));
}

}  // namespace
}  // namespace clmux::test
