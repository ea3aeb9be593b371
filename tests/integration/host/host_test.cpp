// The library and the OpenCL driver in programs that are not ordinary, against a real daemon.

#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "tests/support/daemon.hpp"
#include "tests/support/mentions.hpp"

namespace clmux::test {
namespace {

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool is_sanitized = true;
#else
constexpr bool is_sanitized = false;
#endif

constexpr const char* discrete = "[[device]]\nmemory = \"discrete\"\ncompletion = \"flag\"\n";

outcome play(const daemon& server, std::vector<std::string> words, const environment& changes = {},
             const std::string& client = "host_client") {
  words.insert(words.begin(), test_path(client));
  return run(words, server.opencl_environment(changes));
}

std::string all_of(const outcome& ended) { return ended.output + ended.errors; }

TEST(host, a_program_with_its_own_protobuf_and_grpc_keeps_them) {
  const daemon server;
  for (const char* transport : {"ring", "grpc"})
    EXPECT_EQ(all_of(play(server, {"both"}, {{"CLMUX_TRANSPORT", transport}}, "host_client_with_protobuf")), "42 42\n");
}

TEST(host, the_library_brings_no_other_cpp_library_into_the_program) {
  const std::string mapped = play(daemon{}, {"list_libraries"}).output;
  EXPECT_TRUE(mentions(mapped, {"libclmux.so"}));
  for (const char* name : {"libprotobuf", "libgrpc", "libabsl", "libfmt", "libboost"})
    EXPECT_FALSE(mentions(mapped, {name}));
}

TEST(host, a_program_under_a_sanitizer_finds_the_platform) {
  EXPECT_EQ(all_of(play(daemon{}, {"both"}, {{"ASAN_OPTIONS", "detect_leaks=0"}}, "host_client_with_sanitizer")),
            "42 42\n");
}

TEST(host, a_c_program_under_a_sanitizer_gets_its_errors) {
  EXPECT_EQ(all_of(play(daemon{}, {}, {{"ASAN_OPTIONS", "detect_leaks=0"}}, "host_c_client")), "-30\n");
}

TEST(host, no_descriptor_takes_the_place_of_a_closed_stream_even_for_a_moment) {
  EXPECT_EQ(all_of(play(daemon{}, {"write_to_closed_output"})), "landed 0, open 0\n");
}

TEST(host, closed_standard_streams_stay_closed) {
  const daemon server{discrete};
  for (const char* transport : {"ring", "grpc"}) {
    EXPECT_EQ(
        play(server, {"close_standard_streams", product_path("clmuxctl")}, {{"CLMUX_TRANSPORT", transport}}).output,
        "status 0, result 43, open 0\n");
  }
}

/// The call and its status, if an OpenCL call has failed.
bool is_status_of_a_shortage(const std::string& line) {
  if (line.starts_with("clCreateContext ")) return line.ends_with(" -2\n");
  return line.empty() || line.ends_with(" -4\n") || line.ends_with(" -5\n");
}

/// Raises the limit from `least` until the program works. Each failure before that must name it.
void expect_named_limit(char option, int least, int step) {
  const daemon server;
  for (const char* transport : {"ring", "grpc"}) {
    for (const char* role : {"limited_library", "limited_opencl"}) {
      for (int amount = least;; amount += step) {
        const std::string limit = std::string{option} + '=' + std::to_string(amount);
        SCOPED_TRACE(std::string{transport} + ' ' + role + ' ' + limit);
        const outcome ended = play(server, {role, limit}, {{"CLMUX_TRANSPORT", transport}});
        if (ended.output == "42\n" && amount != least) break;
        ASSERT_EQ(ended.status, 1) << ended.errors;
        ASSERT_TRUE(mentions(ended.errors, {std::string{"raise `ulimit -"} + option}));
        EXPECT_TRUE(is_status_of_a_shortage(ended.output)) << ended.output;
        ASSERT_LT(amount, least + 200 * step);
      }
    }
  }
}

TEST(host, a_lack_of_descriptors_is_named) { expect_named_limit('n', 3, 1); }

TEST(host, a_lack_of_threads_is_named) { expect_named_limit('u', 0, 1); }

TEST(host, a_lack_of_address_space_is_named) {
  if (is_sanitized) GTEST_SKIP() << "a sanitizer needs terabytes of addresses";
  expect_named_limit('v', 1, 2);
}

TEST(host, a_relative_directory_outlasts_chdir_even_if_its_full_name_is_too_long_for_a_socket) {
  const daemon server;
  const temporary_directory scratch;
  const std::filesystem::path start = scratch.path() / std::string(120, 'd');
  std::filesystem::create_directory(start);
  std::filesystem::create_directory_symlink(server.dir(), start / "daemon");
  EXPECT_EQ(all_of(run({"env", "-C", start, test_path("host_client"), "change_directory"}, {{"CLMUX_DIR", "daemon"}})),
            "42\n");
}

TEST(host, the_librarys_threads_leave_signals_to_the_program) {
  EXPECT_EQ(play(daemon{}, {"await_signal"}).output, std::to_string(SIGTERM) + "\n");
}

TEST(host, a_forked_child_has_its_own_copy_of_what_the_program_can_point_to) {
  const daemon server;
  const bool has_shared_usm =
      nlohmann::json::parse(run({product_path("clmuxctl"), "devices", "--json"}, server.client_environment()).output)
          .at("devices")
          .at(0)
          .at("in_place");
  EXPECT_EQ(all_of(play(server, {"fork_with_pointers"})), has_shared_usm ? "1 2\n1 2\n1 2\n" : "1 2\n1 2\n");
  EXPECT_EQ(all_of(play(daemon{discrete}, {"fork_with_pointers"})), "1 2\n1 2\n");
}

TEST(host, a_buffer_outlives_the_plug_in_that_wrote_it) {
  EXPECT_EQ(all_of(play(daemon{}, {"unload_plugin", test_path("libhost_plugin.so")})), "unloaded 7\n");
}

TEST(host, a_const_table_can_be_mapped_for_reading) {
  for (const char* device : {"", discrete})
    EXPECT_EQ(all_of(play(daemon{device}, {"map_const_table"})), "41 42\n41 42\n");
}

const environment fussy{{"LD_PRELOAD", test_path("libfussy_driver.so")}, {"ASAN_OPTIONS", "verify_asan_link_order=0"}};

TEST(fussy_driver, a_launch_that_it_refuses_changes_nothing_and_stops_only_what_waits_for_its_event) {
  for (const char* device : {"", discrete}) {
    const daemon server{device, fussy};
    EXPECT_EQ(play(server, {"autotune"}).output, "error 41 7\nerror 41 42\nerror 41 42\nerror\n0\n");
    EXPECT_EQ(play(server, {"autotune_usm"}).output, "1 42\n");
  }
}

TEST(fussy_driver, a_refusal_fails_no_wait_on_a_later_queue_nor_on_another_once_its_event_has_told_it) {
  EXPECT_EQ(play(daemon{"", fussy}, {"refuse_once"}).output, "0 0 error 0 \n");
}

TEST(fussy_driver, pooled_memory_does_not_gather_the_sub_buffers_of_its_owners) {
  const daemon server{discrete, fussy};
  for (const char* run : {"0", "1", "2"}) {
    EXPECT_EQ(play(server, {"use_sub_buffers", run}).output, "0\n");
    server.await_status([](const nlohmann::json& now) { return now.at("workers").at(0).at("buffers") == 0; });
  }
}

}  // namespace
}  // namespace clmux::test
