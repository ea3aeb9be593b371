// Builds under real daemons, on the node's own driver and on Intel's runtime for CPUs.

#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "common/os/descriptor.hpp"
#include "tests/support/daemon.hpp"
#include "tests/support/mentions.hpp"

namespace clmux::test {
namespace {

namespace fs = std::filesystem;

class program_user {
 public:
  explicit program_user(const environment& changes) : m_process{{test_path("build_client")}, changes} {}

  void tell(const std::string& command) const { m_process.write(command + '\n'); }
  std::string answer() { return m_process.read_line(); }
  std::string operator()(const std::string& command) {
    tell(command);
    return answer();
  }
  /// The result of the kernel `run` of the program that the command makes, or the command's error.
  std::string result_of(const std::string& command) {
    const std::string made = (*this)(command);
    return made == "done" ? (*this)("run run") : made;
  }
  [[nodiscard]] std::string errors() const { return m_process.errors(); }

 private:
  process m_process;
};

class builds : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    create_directory(quirks);
    if (GetParam() == "own") return;
    const char* root = std::getenv("CLMUX_INTEL_RUNTIMES");
    const fs::path libraries = fs::absolute(root != nullptr && *root != '\0' ? root : "none") / "cpu/lib";
    if (!exists(libraries)) GTEST_SKIP() << "it needs CLMUX_INTEL_RUNTIMES";
    // It needs its own, newer libstdc++.
    create_symlink(libraries / "libstdc++.so.6", quirks / "libstdc++.so.6");
    driver = {{"OCL_ICD_VENDORS", libraries / "intel-ocl-cpu/libintelocl.so"}, {"LD_LIBRARY_PATH", quirks}};
  }

  /// Each daemon of a test has the same cache, which starts empty.
  void serve(const std::string& limits = {}, const std::string& program = product_path("clmuxd")) {
    environment changes = driver;
    changes.insert({{"CACHE_DIRECTORY", cache},
                    {"POCL_CACHE_DIR", std::nullopt},
                    {"CUDA_CACHE_PATH", std::nullopt},
                    {"OPENCL_LAYERS", test_path(CLMUX_QUIRKS_LAYER)},
                    {"QUIRKS", quirks}});
    server.reset();
    server.emplace("[confinement]\nread_paths = ['" + quirks.string() + "']\n[limits]\n" + limits, changes, program);
  }

  program_user through_clmux() { return program_user{server->opencl_environment()}; }
  program_user natively() {
    environment changes = driver;
    changes["POCL_CACHE_DIR"] = changes["CUDA_CACHE_PATH"] = path("native-cache");
    return program_user{changes};
  }

  [[nodiscard]] std::string path(const std::string& name) const { return files.path() / name; }
  std::string source(const std::string& text) { return files.write(std::to_string(++m_sources) + ".cl", text); }
  /// A source whose kernel `run` gives this value.
  std::string giving(const std::string& value, const std::string& before = {}) {
    return source(before + "\nkernel void run(global int* out) { *out = " + value + "; }");
  }

  void switch_on(const std::string& quirk) const { static_cast<void>(files.write("quirks/" + quirk, "")); }

  /// Returns once the compiler is in the build. It stays there while the result is open.
  common::descriptor start_endless_build(const program_user& client) {
    EXPECT_EQ(::mkfifo((quirks / "gate").c_str(), S_IRWXU), 0);
    client.tell("build " + giving("7", "// quirk_wait"));
    common::descriptor gate;
    EXPECT_TRUE(eventually([&] {
      gate.reset(::open((quirks / "gate").c_str(), O_WRONLY | O_NONBLOCK | O_CLOEXEC));
      return static_cast<bool>(gate);
    }));
    remove(quirks / "gate");
    return gate;
  }

  static bool compiler_leaves(const common::descriptor& gate) {
    pollfd no_reader{gate.get()};
    return ::poll(&no_reader, 1, static_cast<int>(patience.count())) == 1;
  }

  pid_t worker() { return server->status().at("workers").at(0).at("pid"); }

  void replace_worker() {
    for (const std::vector<std::string>& words :
         {std::vector<std::string>{product_path("clmuxctl"), "drain", "0", "--evict", "--wait"},
          {product_path("clmuxctl"), "resume", "0"}})
      ASSERT_EQ(run(words, server->client_environment()).status, 0);
  }

  temporary_directory files;
  fs::path quirks = path("quirks");
  fs::path cache = path("cache");
  environment driver;
  std::optional<daemon> server;

 private:
  int m_sources = 0;
};

INSTANTIATE_TEST_SUITE_P(drivers, builds, testing::Values("own", "intel"), [](const auto& each) { return each.param; });

const std::string build_failure = "error -11";

TEST_P(builds, a_binary_loads_with_and_without_clmux_whichever_made_it) {
  serve();
  program_user client = through_clmux();
  program_user native = natively();
  EXPECT_EQ(client.result_of("build " + giving("AMOUNT") + " -DAMOUNT=3"), "3");
  EXPECT_EQ(client("save " + path("ours")), "done");
  EXPECT_EQ(native.result_of("load " + path("ours")), "3");

  EXPECT_EQ(native.result_of("build " + giving("4")), "4");
  EXPECT_EQ(native("save " + path("theirs")), "done");
  EXPECT_EQ(client.result_of("load " + path("theirs")), "4");
  EXPECT_EQ(client("save " + path("back")), "done");
  EXPECT_EQ(run({"cmp", path("theirs"), path("back")}).status, 0);
}

TEST_P(builds, a_binary_keeps_its_signatures_under_a_later_daemon_and_loads_without_them) {
  serve();
  {
    program_user client = through_clmux();
    client("build " + giving("5", "// quirk_crash"));
    EXPECT_EQ(client("save " + path("saved")), "done");
  }
  // Its source could not be compiled again.
  switch_on("crash");
  serve();
  program_user later = through_clmux();
  EXPECT_EQ(later.result_of("load " + path("saved")), "5");
  EXPECT_EQ(later("parameter run"), "out");

  remove_all(cache);
  serve();
  EXPECT_EQ(through_clmux().result_of("load " + path("saved")), "5");
}

TEST_P(builds, objects_and_libraries_link_with_and_without_clmux_whichever_made_them) {
  serve();
  program_user client = through_clmux();
  program_user native = natively();
  for (auto [maker, user] : {std::pair{&client, &native}, {&native, &client}}) {
    const std::string value = maker == &client ? "6" : "7";
    (*maker)("compile " + source("int part(void) { return " + value + "; }"));
    (*maker)("link -create-library");
    EXPECT_EQ((*maker)("save " + path("library")), "done");
    (*maker)("compile " + giving("part()", "int part(void);"));
    EXPECT_EQ((*maker)("save " + path("object")), "done");
    (*maker)("load_object " + path("library"));
    EXPECT_EQ(maker->result_of("link"), value);

    (*user)("load_object " + path("object"));
    EXPECT_EQ((*user)("type"), "1");
    (*user)("load_object " + path("library"));
    EXPECT_EQ((*user)("type"), "2");
    EXPECT_EQ(user->result_of("link"), value);
  }
  client("compile " + giving("8"));
  client("save " + path("whole"));
  EXPECT_EQ(client.result_of("load " + path("whole")), "8");
  EXPECT_EQ(client("type"), "4");
}

TEST_P(builds, a_long_build_holds_up_no_other) {
  serve();
  program_user slow = through_clmux();
  common::descriptor gate = start_endless_build(slow);
  EXPECT_EQ(through_clmux().result_of("build " + giving("1")), "1");
  gate.reset();
  EXPECT_EQ(slow.answer(), "done");
  EXPECT_EQ(slow("run run"), "7");
}

TEST_P(builds, a_build_ends_with_its_client) {
  serve();
  const common::descriptor gate = start_endless_build(through_clmux());
  EXPECT_TRUE(compiler_leaves(gate));
}

TEST_P(builds, a_build_past_build_time_is_stopped_and_the_worker_stays) {
  serve("build_time = '4 s'\norphan_time = '1 ms'");
  program_user slow = through_clmux();
  const common::descriptor gate = start_endless_build(slow);
  const pid_t first = worker();
  EXPECT_EQ(slow.answer(), "error -5");
  EXPECT_TRUE(mentions(slow.errors(), {"`build_time`"}));
  EXPECT_TRUE(compiler_leaves(gate));
  EXPECT_EQ(worker(), first);
}

TEST_P(builds, a_compiler_that_crashes_costs_one_build) {
  const std::string named = giving("2", "kernel void quirk_crash(int unused) {}");
  program_user native = natively();
  native("build " + named);
  native("save " + path("named"));
  switch_on("crash");
  switch_on("crash_loading");
  serve();
  program_user client = through_clmux();
  program_user bystander = through_clmux();
  EXPECT_EQ(bystander.result_of("build " + giving("1")), "1");
  const pid_t first = worker();

  EXPECT_EQ(client("build " + named), build_failure);
  EXPECT_TRUE(mentions(client.errors(), {"compiler crashed", "the name is too long"}));
  EXPECT_EQ(client("load " + path("named")), "error -42");
  EXPECT_TRUE(mentions(client.errors(), {"damaged or cut short"}));
  // NVIDIA's driver aborts on this one by itself.
  client("build " + source("kernel void " + std::string(512, 'k') + "(global int* out) { *out = 1; }"));
  client("save " + path("long"));
  client("load " + path("long"));

  EXPECT_EQ(client.result_of("build " + giving("3")), "3");
  EXPECT_EQ(bystander("run run"), "1");
  EXPECT_EQ(worker(), first);
}

TEST_P(builds, the_worker_compiles_where_no_second_process_may_open_the_device) {
  switch_on("exclusive");
  serve();
  program_user client = through_clmux();
  EXPECT_EQ(client.result_of("build " + giving("8") + " -Werror"), "8");
  EXPECT_EQ(client.result_of("build " + giving("9", "#warning take care")), "9");
  EXPECT_EQ(client("save " + path("saved")), "done");
  EXPECT_EQ(natively().result_of("load " + path("saved")), "9");
}

TEST_P(builds, a_compiler_is_confined_as_the_worker_is) {
  serve();
  program_user client = through_clmux();
  client("device");
  const nlohmann::json confined = server->status().at("workers").at(0).at("confinement");
  if (!confined.at("seccomp")) GTEST_SKIP() << "it needs seccomp";
  create_symlink(files.write("private", ""), quirks / "peek");
  EXPECT_EQ(client("build " + giving("1", "// quirk_peek")), build_failure);
  EXPECT_TRUE(mentions(client.errors(), {confined.at("landlock") ? "file denied" : "file allowed", "parent denied"}));
}

TEST_P(builds, a_full_cache_disk_is_named_and_harms_nobody) {
  create_directory(cache);
  const std::string mount = "mount -t tmpfs -o size=32m cache " + cache.string();
  if (run({"unshare", "--mount", "sh", "-c", mount}).status != 0) GTEST_SKIP() << "it needs the right to mount";
  const std::string wrapper = files.write("clmuxd", "#!/bin/sh\nexec unshare --mount sh -c '" + mount + " && exec " +
                                                        product_path("clmuxd") + " \"$@\"' sh \"$@\"\n");
  permissions(wrapper, fs::perms::owner_all);
  serve({}, wrapper);
  program_user bystander = through_clmux();
  EXPECT_EQ(bystander.result_of("build " + giving("1")), "1");
  const pid_t first = worker();

  const std::string filler = "/proc/" + std::to_string(server->pid()) + "/root" + (cache / "filler").string();
  EXPECT_TRUE(mentions(run({"cp", "/dev/zero", filler}, {{"LC_ALL", "C"}}).errors, {"No space"}));
  program_user client = through_clmux();
  // Only some drivers need the disk.
  if (const std::string found = client.result_of("build " + giving("2")); found != "2") {
    EXPECT_EQ(found, build_failure);
    EXPECT_TRUE(mentions(client.errors(), {cache, "is full", "CACHE_DIRECTORY"}));
  }
  EXPECT_EQ(bystander("run run"), "1");
  EXPECT_EQ(worker(), first);

  replace_worker();
  EXPECT_EQ(bystander("run run"), "1");
  EXPECT_EQ(client.result_of("build " + giving("3")), "3");
}

TEST_P(builds, variables_are_each_programs_own_and_their_loss_is_an_error) {
  serve();
  const std::string counting = "build " + giving("++total", "int total;") + " -cl-std=CL2.0";
  program_user client = through_clmux();
  if (client(counting) != "done") GTEST_SKIP() << "the driver has no program-scope variables";
  client("save " + path("counting"));
  EXPECT_EQ(client("run run"), "1");
  program_user loaded = through_clmux();
  EXPECT_EQ(loaded.result_of("load " + path("counting")), "1");
  program_user linked = through_clmux();
  linked("compile " + giving("next()", "int next(void) { static int last; return ++last; }") + " -cl-std=CL2.0");
  EXPECT_EQ(linked.result_of("link"), "1");
  program_user unused = through_clmux();
  unused(counting);
  program_user table = through_clmux();
  EXPECT_EQ(table.result_of("build " + giving("primes[get_global_id(0)]", "constant int primes[] = {2, 3, 5};") +
                            " -cl-std=CL2.0"),
            "2");
  EXPECT_EQ(client("run run"), "2");
  client("run_after_gate run");

  replace_worker();
  EXPECT_EQ(client("end_gate"), "error -14");
  for (program_user* each : {&client, &loaded, &linked}) {
    // The library may not yet have come to this program, and then the launch fails in the worker.
    EXPECT_TRUE((*each)("run run").starts_with("error"));
    EXPECT_EQ((*each)("run run"), "error -5");
    EXPECT_TRUE(mentions(each->errors(), {"variables were lost"}));
  }
  EXPECT_EQ(unused("run run"), "1");
  EXPECT_EQ(table("run run"), "2");
  EXPECT_EQ(client.result_of(counting), "1");

  // Under the CUDA back end the client has moved to a second worker.
  const nlohmann::json workers = server->status().at("workers");
  for (const nlohmann::json& listed : workers) {
    const pid_t each = listed.at("pid");
    ::kill(each, SIGKILL);
    ASSERT_TRUE(eventually([&] { return !is_running(each); }));
  }
  for (int attempt = 0; attempt < 3; ++attempt) EXPECT_TRUE(client("run run").starts_with("error"));
  EXPECT_EQ(client.result_of(counting), "1");
}

TEST_P(builds, a_kernel_keeps_its_name_whatever_the_driver_calls_it) {
  serve();
  const std::string text = source(R"(
    #define OWN(name) _cl_##name
    kernel void _cl_step(global int* out) { *out = 1; }
    kernel void OWN(pasted)(global int* out) { *out = 2; }
    kernel void mix(global int* out) { *out = 3; })");
  program_user client = through_clmux();
  for (const std::string& command : {"build " + text, "load " + path("saved")}) {
    EXPECT_EQ(client(command), "done");
    EXPECT_EQ(client("run _cl_step") + client("run _cl_pasted") + client("run mix"), "123");
    EXPECT_EQ(client("run pasted"), "error -46");
    client("save " + path("saved"));
  }
}

TEST_P(builds, one_builds_warning_options_do_not_reach_the_next) {
  switch_on("lasting");
  serve();
  program_user client = through_clmux();
  const std::string warning = "#warning take care";
  EXPECT_EQ(client.result_of("build " + giving("1") + " -Werror"), "1");
  EXPECT_EQ(client.result_of("build " + giving("2", warning)), "2");
  EXPECT_EQ(client.result_of("build " + giving("3", warning) + " -w"), "3");
  EXPECT_EQ(client.result_of("build " + giving("4", warning) + " -Werror"), build_failure);
}

TEST_P(builds, the_compilers_noise_stays_out_of_the_daemons_log) {
  serve();
  program_user client = through_clmux();
  EXPECT_EQ(client("build " + source(R"(kernel void run(int value) { printf("%d", value); })")), "done");
  EXPECT_EQ(client("build " + source("kernel void run(struct { int first, second; } pair) {}")), "done");
  EXPECT_EQ(client("build " + giving("undeclared")), build_failure);
  EXPECT_FALSE(mentions(server->log(), {"generated"}));
}

TEST_P(builds, kernels_print_more_than_the_limit_on_a_files_size) {
  serve();
  program_user client = through_clmux();
  client("build " + source(R"(kernel void run(global int* out) {
    for (int line = 0; line < 1024; ++line) printf("%063d\n", line);
    *out = 1; })"));
  const auto print = [&] {
    client.tell("run run");
    int lines = 0;
    while (client.answer().size() == 63) ++lines;
    return lines;
  };
  EXPECT_EQ(print(), 1024);
  const rlimit small{32 << 10, 32 << 10};
  ASSERT_EQ(::prlimit(worker(), RLIMIT_FSIZE, &small, nullptr), 0);
  for (int round = 0; round < 4; ++round) EXPECT_EQ(print(), 1024);
}

TEST_P(builds, a_device_of_version_2_is_a_valid_one_of_version_3) {
  const char* backend = std::getenv("CLMUX_TEST_BACKEND");
  if (backend != nullptr && backend == std::string_view{"cuda"}) GTEST_SKIP() << "CUDA serves no such device";
  switch_on("version_2");
  serve();
  program_user client = through_clmux();
  EXPECT_TRUE(mentions(client("device"), {"OpenCL 3.0 ; multiple 64; atomics 17 19; C 1.0 1.1 1.2 3.0;",
                                          "__opencl_c_int64", "__opencl_c_fp64"}));
  EXPECT_EQ(client.result_of("build " + giving("__opencl_c_fp64") + " -cl-std=CL3.0"), "1") << client.errors();
}

}  // namespace
}  // namespace clmux::test
