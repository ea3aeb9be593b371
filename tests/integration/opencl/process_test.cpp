#include <fstream>

#include <nlohmann/json.hpp>

#include "common/os/icd_files.hpp"
#include "tests/integration/opencl/fixture.hpp"
#include "tests/support/board/simulated_board.hpp"
#include "tests/support/mentions.hpp"

namespace clmux::test {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using words = std::vector<std::string>;

words role(words arguments, words before = {}) {
  before.insert(before.end(), {test_path("opencl_test"), "--role"});
  before.insert(before.end(), arguments.begin(), arguments.end());
  return before;
}

words wrapped(words arguments) {
  return role(std::move(arguments), {product_path("clmuxctl"), "run", "--opencl", "--"});
}

std::string output_of(words arguments, const daemon& server = own_daemon()) {
  const outcome ended = run(role(std::move(arguments)), server.opencl_environment());
  return ended.output + ended.errors;
}

std::string device_name() { return opencl_devices().at(0).getInfo<CL_DEVICE_NAME>(); }

TEST(opencl_process, a_wrapped_command_sees_only_clmux_and_uses_the_daemon_that_is_there) {
  const environment labelled = own_daemon().client_environment({{"CLMUX_DOMAIN", "wrapped"}});
  EXPECT_EQ(run(wrapped({"list_platforms"}), labelled).output, "clmux: " + device_name() + "\nwith libclmux\n");
  EXPECT_EQ(run(wrapped({"compute"}), labelled).output, "11 12\n");
  EXPECT_TRUE(eventually([&] {
    const json listed = json::parse(run({product_path("clmuxctl"), "accounts", "--json"}, labelled).output);
    return std::ranges::any_of(listed.at("accounts"), [](const json& each) {
      return each.at("label") == "wrapped" && each.at("launches") == 1;
    });
  }));
}

TEST(opencl_process, with_no_daemon_there_is_a_private_one_even_inside_another) {
  const words inner = wrapped({"compute"});
  words nested{product_path("clmuxctl"), "run", "--opencl", "--", product_path("clmuxctl"), "run", "--"};
  nested.insert(nested.end(), inner.begin(), inner.end());
  EXPECT_EQ(run(inner).output, "11 12\n");
  // The inner daemon looks where the system keeps its drivers.
  if (common::icd_vendors() == "/etc/OpenCL/vendors") {
    EXPECT_EQ(run(nested).output, "11 12\n");
    const temporary_directory alone;
    static_cast<void>(alone.write("clmux.icd", icd_library()));
    EXPECT_EQ(run(inner, {{"OCL_ICD_VENDORS", alone.path()}}).output, "11 12\n");
  }
}

TEST(opencl_process, a_command_that_would_see_no_device_is_not_run) {
  const outcome ended = run(wrapped({"compute"}), own_daemon().client_environment({{"CLMUX_DEVICE", "no such"}}));
  EXPECT_EQ(ended.status, 1);
  EXPECT_TRUE(mentions(ended.errors, {"no device matches CLMUX_DEVICE=no such"}));
}

TEST(opencl_process, with_no_daemon_the_driver_offers_nothing_says_nothing_and_loads_nothing) {
  const temporary_directory vendors;
  static_cast<void>(vendors.write("clmux.icd", icd_library()));
  const outcome ended =
      run(role({"list_platforms"}), {{"OCL_ICD_VENDORS", vendors.path()}, {"CLMUX_DIR", vendors.path()}});
  EXPECT_EQ(ended.output + ended.errors, "without libclmux\n");
}

TEST(opencl_process, beside_native_drivers_it_adds_a_platform_and_no_worker_loads_it) {
  const temporary_directory vendors;
  for (const auto& [file, library] : common::icd_files(common::icd_vendors()))
    static_cast<void>(vendors.write(file.filename(), library));
  static_cast<void>(vendors.write("sharing.icd", icd_library() + "\n"));
  // A confined worker hides its memory map.
  const daemon server{"[confinement]\nenabled = false\n", {{"OCL_ICD_VENDORS", vendors.path()}}};
  const std::string native = run(role({"list_platforms"})).output;
  const std::string both =
      run(role({"list_platforms"}), server.client_environment({{"OCL_ICD_VENDORS", vendors.path()}})).output;
  EXPECT_TRUE(mentions(both, {native.substr(0, native.find('\n'))}));
  EXPECT_TRUE(mentions(both, {"clmux: " + device_name()}));
  EXPECT_EQ(std::ranges::count(both, '\n'), 3);

  EXPECT_EQ(output_of({"compute"}, server), "11 12\n");
  std::ifstream maps{"/proc/" + server.status().at("workers").at(0).at("pid").dump() + "/maps"};
  const std::string mapped{std::istreambuf_iterator<char>{maps}, {}};
  EXPECT_TRUE(mentions(mapped, {"libOpenCL"}));
  EXPECT_FALSE(mentions(mapped, {"libclmux"}));

  const daemon confined{"", {{"OCL_ICD_VENDORS", vendors.path()}}};
  EXPECT_EQ(output_of({"compute"}, confined), "11 12\n");
}

TEST(opencl_process, a_saved_binary_loads_under_another_daemon_and_so_does_the_drivers_own) {
  const temporary_directory saved;
  EXPECT_EQ(output_of({"compute", saved.path() / "through"}), "11 12\n");
  EXPECT_EQ(run(role({"compute", saved.path() / "direct"})).output, "11 12\n");
  const daemon later;
  EXPECT_EQ(output_of({"load", saved.path() / "through"}, later), "11 12\n");
  EXPECT_EQ(output_of({"load", saved.path() / "direct"}, later), "11 12\n");
}

TEST(opencl_process, printed_text_has_come_when_the_queue_is_finished) {
  EXPECT_EQ(output_of({"greet"}), "greeting 7\nfinished\n");
}

TEST(opencl_process, a_child_may_be_forked_before_the_first_context_and_gets_errors_after) {
  const outcome ended = run(role({"fork_twice"}), own_daemon().opencl_environment());
  EXPECT_EQ(ended.output, "11 12\n0\n11 12\n-5\n11 12\n");
  EXPECT_TRUE(mentions(ended.errors, {"fork before that"}));
}

TEST(opencl_process, a_dead_worker_gives_errors_and_the_next_one_takes_over) {
  const daemon server;
  process client{role({"outlive_worker"}), server.opencl_environment()};
  ASSERT_EQ(client.read_line(), "spinning");
  ::kill(server.status().at("workers").at(0).at("pid"), SIGKILL);
  EXPECT_EQ(client.read_line(), "-5 -5 -5");
  EXPECT_EQ(client.read_line(), "5");
  EXPECT_EQ(client.wait(), 0);
  EXPECT_TRUE(mentions(client.errors(), {"SIGKILL"}));
}

TEST(opencl_process, a_small_read_is_served_from_the_handover_when_no_worker_follows) {
  daemon server{"[[device]]\nmemory = 'discrete'"};
  process client{role({"read_twice"}), server.opencl_environment()};
  ASSERT_EQ(client.read_line(), "11");
  const std::string device = server.status().at("sessions").at(0).at("device").dump();
  ASSERT_EQ(run({product_path("clmuxctl"), "drain", "--evict", "--wait", device}, server.client_environment()).status,
            0);
  client.write("\n");
  ASSERT_EQ(client.read_line(), "enqueued");
  server.stop();
  EXPECT_EQ(client.read_line(), "12");
}

TEST(opencl_process, limits_apply_and_say_what_to_do) {
  const daemon server{"[limits]\nsession_memory = \"1 MiB\"\n"};
  EXPECT_EQ(output_of({"allocate", "1000000"}, server), "0\n");
  const std::string refused = output_of({"allocate", "2000000"}, server);
  EXPECT_TRUE(refused.starts_with(std::to_string(CL_MEM_OBJECT_ALLOCATION_FAILURE))) << refused;
  EXPECT_TRUE(mentions(refused, {"`session_memory`"}));
}

TEST(opencl_process, status_top_and_why_show_it) {
  process client{role({"await_user_event"}), own_daemon().opencl_environment()};
  ASSERT_EQ(client.read_line(), "waiting");
  const std::string pid = std::to_string(client.pid());
  const auto ask = [](const std::string& command, const std::string& argument) {
    return run({product_path("clmuxctl"), command, argument}, own_daemon().client_environment()).output;
  };
  EXPECT_TRUE(mentions(ask("status", "--json"), {"\"pid\": " + pid}));
  EXPECT_TRUE(mentions(ask("top", "--interval=0.05"), {pid}));
  EXPECT_TRUE(mentions(ask("why", pid), {"has awaited clSetUserEventStatus"}));
  client.write("\n");
  EXPECT_EQ(client.read_line(), "2");
}

TEST(opencl_process, profile_and_trace_name_its_kernels) {
  const temporary_directory results;
  for (const char* command : {"profile", "trace"}) {
    const std::string path = results.path() / command;
    const outcome ended =
        run(role({"compute"}, {product_path("clmuxctl"), command, "--opencl", "--json", "-o", path, "--"}),
            own_daemon().client_environment());
    EXPECT_EQ(ended.status, 0) << ended.errors;
    EXPECT_TRUE(mentions(json::parse(std::ifstream{path}).dump(), {"\"add\""}));
  }
}

TEST(opencl_process, a_buffer_goes_to_its_location_or_to_its_first_kernels) {
  if (!simulated_board::available()) GTEST_SKIP() << "the simulated board needs PoCL";
  const simulated_board board;
  environment changes;
  for (const std::string& setting : board.environment())
    changes[setting.substr(0, setting.find('='))] = setting.substr(setting.find('=') + 1);
  const temporary_directory files;
  const std::string image = files.write("image", simulated_board::image(add_source + std::string{R"(
    kernel void add_in_hbm(global __attribute__((buffer_location("HBM"))) int* data, int amount) { *data += amount; })"}));
  {
    const daemon server{R"([[device]]
      locations = [{ id = 0, name = "DDR", size = "1 GiB" }, { id = 1, name = "HBM", size = "256 MiB" }])",
                        changes};
    const std::string found = output_of({"place", image}, server);
    EXPECT_TRUE(mentions(found, {"cl_intel_mem_alloc_buffer_location"}));
    EXPECT_TRUE(mentions(found, {"\n6 0\n6 1\n6 1\n-30\n"}));
    EXPECT_TRUE(mentions(found, {"1 (HBM, 256 MiB)"}));
  }
  const board_journal seen = board.journal();
  EXPECT_EQ(std::ranges::count(seen.allocations, 1U, &board_journal::allocation::location), 2);
  EXPECT_TRUE(seen.migrations.empty());
  EXPECT_EQ(seen.violations, words{});
}

TEST(opencl_process, spirv_runs_on_intels_cpu_runtime) {
  const char* root = std::getenv("CLMUX_INTEL_RUNTIMES");
  const fs::path libraries = fs::absolute(root != nullptr ? root : "none") / "cpu/lib";
  const std::string module = test_path("fpga_test.spv");
  if (!fs::exists(libraries) || !fs::exists(module)) GTEST_SKIP() << "it needs CLMUX_INTEL_RUNTIMES, and llvm-spirv";
  // It needs its own, newer libstdc++.
  const temporary_directory overrides;
  fs::create_symlink(libraries / "libstdc++.so.6", overrides.path() / "libstdc++.so.6");
  const daemon server{
      "", {{"OCL_ICD_VENDORS", libraries / "intel-ocl-cpu/libintelocl.so"}, {"LD_LIBRARY_PATH", overrides.path()}}};
  EXPECT_EQ(output_of({"load_spirv", module}, server), std::to_string(CL_INVALID_SPEC_ID) + "\n11 12\n");
  EXPECT_EQ(output_of({"count_in_variable"}, server), "1\n1\n");
}

}  // namespace
}  // namespace clmux::test
