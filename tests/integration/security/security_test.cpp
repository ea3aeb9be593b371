#include <sched.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "tests/support/daemon.hpp"
#include "tests/support/mentions.hpp"

namespace clmux::test {
namespace {

namespace fs = std::filesystem;
using texts = std::vector<std::string>;

/// Private files, and a cache that no other test has used.
class confined : public testing::Test {
 protected:
  void SetUp() override {
    fs::create_directory(scratch());
    if (!mentions(probe("report"), {"landlock seccomp"})) GTEST_SKIP() << "this kernel lacks Landlock or seccomp";
  }

  [[nodiscard]] fs::path scratch() const { return files.path() / "scratch"; }
  [[nodiscard]] fs::path cache() const { return files.path() / "cache"; }

  /// Writes a header that defines VALUE as 42, and its directories.
  [[nodiscard]] std::string plant(const fs::path& name) const {
    fs::create_directories((files.path() / name).parent_path());
    return files.write(name, "#define VALUE 42\n");
  }

  [[nodiscard]] std::string probe(const std::string& action, const std::string& target = {},
                                  const std::string& mode = "cpu") const {
    const outcome ended = run({test_path("security_probe"), mode, scratch(), action, target}, changes);
    if (ended.errors.find("Sanitizer") != std::string::npos) ADD_FAILURE() << ended.errors;
    return ended.output;
  }

  /// Whether it fails with this error when confined, and only then.
  [[nodiscard]] testing::AssertionResult denied(const std::string& action, const std::string& target,
                                                const std::string& error) const {
    const std::string found = probe(action, target) + ", " + probe(action, target, "gpu");
    const std::string unconfined = probe(action, target, "off");
    if (found == error + ", " + error && unconfined == "done") return testing::AssertionSuccess();
    return testing::AssertionFailure() << action << " " << target << ": " << found << "; unconfined, " << unconfined;
  }

  /// The probe itself may need the test's own.
  void add_library_path(const std::string& directories) {
    const char* inherited = std::getenv("LD_LIBRARY_PATH");
    changes["LD_LIBRARY_PATH"] = inherited != nullptr ? directories + ":" + inherited : directories;
  }

  temporary_directory files;
  environment changes{
      {"CACHE_DIRECTORY", cache()}, {"POCL_CACHE_DIR", std::nullopt}, {"CUDA_CACHE_PATH", std::nullopt}};
};

using guard = confined;

TEST_F(guard, its_users_other_files_cannot_be_read_or_changed) {
  const std::string secret = plant("private/secret.h");
  EXPECT_TRUE(denied("read", secret, "EACCES"));
  EXPECT_TRUE(denied("read", files.path(), "EACCES"));
  EXPECT_TRUE(denied("write", secret, "EACCES"));
  EXPECT_TRUE(denied("write", secret + ".new", "EACCES"));
  for (const char* action : {"chmod", "touch", "truncate", "open_truncating"})
    EXPECT_TRUE(denied(action, secret, "EPERM"));
  fs::create_symlink(secret, scratch() / "link");
  EXPECT_TRUE(denied("read", scratch() / "link", "EACCES"));
  EXPECT_TRUE(denied("remove", secret, "EACCES"));
}

TEST_F(guard, it_keeps_its_own_directories_and_what_it_needs_of_the_system) {
  EXPECT_EQ(probe("write", scratch() / "new"), "done");
  EXPECT_EQ(probe("write", cache() / "user-1/new"), "done");
  EXPECT_EQ(probe("read", "/proc/meminfo"), "done");
  EXPECT_EQ(probe("signal_itself"), "done");
  EXPECT_EQ(probe("limit", "0"), "done");
  EXPECT_EQ(probe("run", "echo $HOME $TMPDIR"), (cache() / "user-1").string() + " " + scratch().string() + "\n");
}

TEST_F(guard, it_is_not_dumpable_and_not_even_root_regains_a_capability) {
  EXPECT_EQ(probe("report"), "landlock seccomp undumpable");
  EXPECT_EQ(probe("report", "", "off"), "");
  EXPECT_TRUE(mentions(probe("run", "exec cat /proc/self/status"),
                       {"CapPrm:\t0000000000000000", "CapEff:\t0000000000000000", "NoNewPrivs:\t1"}));
}

TEST_F(guard, no_socket_can_be_reached) {
  for (const auto& [action, type] : {std::pair{"connect", SOCK_STREAM}, {"send", SOCK_DGRAM}}) {
    const std::string path = scratch() / action;
    sockaddr_un address{AF_UNIX};
    path.copy(address.sun_path, sizeof address.sun_path - 1);
    const int listener = ::socket(AF_UNIX, type | SOCK_CLOEXEC, 0);
    ASSERT_EQ(::bind(listener, reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
    ::listen(listener, 4);
    EXPECT_TRUE(denied(action, path, "EPERM"));
    ::close(listener);
  }
  EXPECT_TRUE(denied("make_network_socket", "", "EPERM"));
}

TEST_F(guard, another_process_of_its_user_cannot_be_signalled_traced_or_changed) {
  const process other{{"cat"}};
  const std::string pid = std::to_string(other.pid());
  for (const char* action : {"signal", "signal_thread", "own_signals", "limit", "renice", "leave_group"})
    EXPECT_TRUE(denied(action, pid, "EPERM"));
  for (const char* name : {"/environ", "/fd", "/maps"}) EXPECT_TRUE(denied("read", "/proc/" + pid + name, "EACCES"));
  // Yama may forbid these to an unconfined process too.
  EXPECT_EQ(probe("trace", pid), "EPERM");
  EXPECT_EQ(probe("read", "/proc/" + pid + "/mem"), "EACCES");
}

TEST_F(guard, setting_another_processs_affinity_seems_to_succeed_and_does_nothing) {
  const process other{{"cat"}};
  const auto cores = [&] {
    cpu_set_t allowed{};
    ::sched_getaffinity(other.pid(), sizeof allowed, &allowed);
    return CPU_COUNT(&allowed);
  };
  const int before = cores();
  for (const char* mode : {"cpu", "gpu"}) EXPECT_EQ(probe("pin", std::to_string(other.pid()), mode), "done");
  EXPECT_EQ(cores(), before);
  EXPECT_EQ(probe("pin", std::to_string(other.pid()), "off"), "done");
  EXPECT_EQ(cores(), 1);
}

TEST_F(guard, it_may_list_the_graphics_devices_but_open_only_a_gpus_render_nodes) {
  if (run({"unshare", "-rm", "true"}).status != 0) GTEST_SKIP() << "it needs a mount namespace";
  const auto with_devices = [&](const char* mode, const char* path) {
    const char* script =
        "mount -t tmpfs none /dev && mkdir /dev/dri && touch /dev/null /dev/dri/card0 /dev/dri/renderD128 && exec "
        "\"$@\"";
    return run({"unshare", "-rm", "sh", "-c", script, "sh", test_path("security_probe"), mode, scratch(), "read", path},
               changes)
        .output;
  };
  for (const char* mode : {"cpu", "gpu"}) {
    EXPECT_EQ(with_devices(mode, "/dev/dri"), "done");
    EXPECT_EQ(with_devices(mode, "/dev/dri/card0"), "EACCES");
  }
  EXPECT_EQ(with_devices("gpu", "/dev/dri/renderD128"), "done");
  EXPECT_EQ(with_devices("cpu", "/dev/dri/renderD128"), "EACCES");
}

TEST_F(guard, a_driver_that_the_environment_names_is_readable_but_not_the_rest_of_its_prefix) {
  const texts needed{plant("prefix/lib/vendor/driver.so"), plant("prefix/lib/helper.so"), plant("layers/layer.so"),
                     plant("libraries/other.so")};
  const std::string secret = plant("prefix/share/secret");
  fs::create_directory(files.path() / "vendors");
  const std::string icd = files.write("vendors/vendor.icd", needed[0] + "\n");
  changes["OCL_ICD_VENDORS"] = files.path() / "vendors";
  changes["OPENCL_LAYERS"] = needed[2];
  add_library_path(files.path() / "libraries");
  for (const std::string& file : needed) {
    EXPECT_EQ(probe("read", file), "done") << file;
    EXPECT_TRUE(denied("write", file, "EACCES"));
  }
  EXPECT_EQ(probe("read", icd), "done");
  EXPECT_TRUE(denied("read", secret, "EACCES"));
}

TEST_F(guard, the_environment_never_opens_the_home_directory_or_the_caches) {
  const std::string layer = plant("home/layer.so");
  changes["HOME"] = files.path() / "home";
  changes["OPENCL_LAYERS"] = layer;
  add_library_path(files.path().string() + ":" + cache().string());
  EXPECT_EQ(probe("read", layer), "done");
  EXPECT_TRUE(denied("read", plant("home/secret"), "EACCES"));
  EXPECT_TRUE(denied("read", plant("cache/user-2/program"), "EACCES"));
}

TEST_F(guard, a_cache_that_the_administrator_chose_is_divided_among_users_too) {
  const std::string others = plant("chosen/user-2/program");
  changes["POCL_CACHE_DIR"] = files.path() / "chosen";
  EXPECT_EQ(probe("run", "echo > $POCL_CACHE_DIR/new && echo $POCL_CACHE_DIR"),
            (files.path() / "chosen/user-1\n").string());
  EXPECT_TRUE(denied("read", others, "EACCES"));
}

std::string ask(process& client, const std::string& request) {
  client.write(request + "\n");
  return client.read_line();
}

std::string confinement_of(const daemon& server) {
  return server.status().at("workers").at(0).at("confinement").dump();
}

/// Real workers, on PoCL: its kernels are native code, and its compiler opens what a source includes.
class pocl_worker : public confined {
 protected:
  void SetUp() override {
    confined::SetUp();
    if (!fs::exists(driver)) GTEST_SKIP() << "install pocl-opencl-icd";
    changes["OCL_ICD_VENDORS"] = driver;
  }

  static process start_client(const daemon& server, texts command = {}) {
    command.push_back(test_path("security_client"));
    return process{command, server.client_environment({{"CLMUX_DEVICE", std::nullopt}})};
  }

  static std::string ask_once(const daemon& server, const std::string& request) {
    process client = start_client(server);
    return ask(client, request);
  }

  static constexpr const char* driver = "/etc/OpenCL/vendors/pocl.icd";
};

TEST_F(pocl_worker, a_private_file_cannot_be_included_until_the_configuration_allows_it) {
  const std::string request = "include " + plant("private/secret.h");
  const daemon strict{"", changes};
  EXPECT_TRUE(mentions(ask_once(strict, request), {"error", "secret.h", "Permission denied"}));
  EXPECT_EQ(confinement_of(strict), R"({"landlock":true,"seccomp":true})");
  const daemon generous{"[confinement]\nread_paths = ['" + (files.path() / "private").string() + "']", changes};
  EXPECT_EQ(ask_once(generous, request), "42");
  const daemon unconfined{"[confinement]\nenabled = false", changes};
  EXPECT_EQ(ask_once(unconfined, request), "42");
  EXPECT_EQ(confinement_of(unconfined), R"({"landlock":false,"seccomp":false})");
}

TEST_F(pocl_worker, the_trial_names_the_cure_and_is_not_repeated_once_it_has_passed) {
  // A linker that needs a file of which the worker knows nothing, and counts its runs.
  const fs::path runs = plant("linker/runs");
  fs::create_directory(files.path() / "tools");
  const std::string path = std::getenv("PATH");
  const std::string script = "#!/bin/sh\necho >> '" + runs.string() + "' && PATH='" + path + "' exec ld \"$@\"\n";
  fs::permissions(files.write("tools/ld", script), fs::perms::owner_all);
  changes["PATH"] = (files.path() / "tools").string() + ":" + path;
  // Otherwise the compiler prefers the linker that is installed beside it.
  changes["COMPILER_PATH"] = files.path() / "tools";

  EXPECT_TRUE(mentions(ask_once(daemon{"", changes}, "keep 1"), {"trial kernel", "`write_paths`", "`[confinement]`"}));

  const std::string cure = "[confinement]\nwrite_paths = ['" + runs.string() + "']";
  const std::uintmax_t before = fs::file_size(runs);
  for (int start = 0; start < 2; ++start) {
    const daemon server{cure, changes};
    process client = start_client(server);
    ask(client, "keep 7");
    EXPECT_EQ(ask(client, "kept"), "7");
  }
  EXPECT_EQ(fs::file_size(runs) - before, 2) << "once for the trial and once for the client, both by the first daemon";
}

TEST_F(pocl_worker, a_path_that_exposes_the_caches_is_warned_of) {
  const daemon server{"[confinement]\nread_paths = ['" + files.path().string() + "']", changes};
  EXPECT_EQ(ask_once(server, "include " + plant("cache/user-2/program.h")), "42");
  EXPECT_TRUE(mentions(server.log(), {"each other's files in " + cache().string()}));
}

TEST_F(pocl_worker, a_cache_that_cannot_be_made_costs_only_a_warning) {
  changes["CACHE_DIRECTORY"] = plant("file") + "/cache";
  const daemon server{"", changes};
  process client = start_client(server);
  ask(client, "keep 7");
  EXPECT_EQ(ask(client, "kept"), "7");
  EXPECT_TRUE(mentions(server.log(), {"cannot cache programs", "CACHE_DIRECTORY"}));
}

TEST_F(pocl_worker, without_landlock_or_seccomp_it_serves_and_says_so_once) {
  const std::string script = files.write("clmuxd", "#!/bin/sh\nexec \"$PROBE\" without \"$CLMUXD\" \"$@\"\n");
  fs::permissions(script, fs::perms::owner_all);
  changes["PROBE"] = test_path("security_probe");
  changes["CLMUXD"] = product_path("clmuxd");
  const daemon server{"[[device]]\nisolation = 'session'", changes, script};
  process first = start_client(server);
  EXPECT_EQ(ask(first, "include " + plant("private/secret.h")), "42");
  process second = start_client(server);
  ask(second, "keep 7");
  EXPECT_EQ(ask(second, "kept"), "7");

  EXPECT_EQ(confinement_of(server), R"({"landlock":false,"seccomp":false})");
  const std::string log = server.log();
  EXPECT_TRUE(mentions(log, {"with Landlock enabled", "needs seccomp"}));
  EXPECT_EQ(log.find("with Landlock enabled"), log.rfind("with Landlock enabled")) << log;
}

/// The capability lets the user run programs from a build tree that only root can enter. The daemon never sees it.
texts as_user(const std::string& uid) {
  return {"setpriv",        "--reuid=" + uid,           "--regid=" + uid,
          "--clear-groups", "--inh-caps=+dac_override", "--ambient-caps=+dac_override"};
}

TEST_F(pocl_worker, two_users_can_neither_read_nor_disturb_each_other) {
  if (::geteuid() != 0) GTEST_SKIP() << "only root can act as two users";
  const daemon server{"", changes};
  const texts uids{"60001", "60002"};
  const texts secrets{"1111111111", "2222222222"};
  std::array clients{start_client(server, as_user(uids[0])), start_client(server, as_user(uids[1]))};
  const texts addresses{ask(clients[0], "keep " + secrets[0]), ask(clients[1], "keep " + secrets[1])};

  texts workers;
  for (const std::string& uid : uids) {
    texts command = as_user(uid);
    command.insert(command.end(), {product_path("clmuxctl"), "status", "--json"});
    const auto seen = nlohmann::json::parse(run(command, server.client_environment()).output);
    ASSERT_EQ(seen.at("sessions").size(), 1) << seen;
    ASSERT_EQ(seen.at("workers").size(), 1) << seen;
    EXPECT_EQ(seen.at("sessions").at(0).at("uid").dump(), uid);
    EXPECT_EQ(seen.at("workers").at(0).at("builds"), 1) << "the same source is built for each user";
    workers.push_back(seen.at("workers").at(0).at("pid").dump());
  }
  ASSERT_NE(workers[0], workers[1]);

  for (const std::size_t own : {0U, 1U}) {
    const std::size_t other = 1 - own;
    EXPECT_EQ(ask(clients[own], "load " + addresses[own]), secrets[own]);
    EXPECT_FALSE(fs::is_empty(cache() / ("user-" + uids[own]) / "pocl"));
    const std::string cached = "include " + plant("cache/user-" + uids[own] + "/pocl/program.h");
    EXPECT_EQ(ask(clients[own], cached), "42");
    EXPECT_TRUE(mentions(ask(clients[other], cached), {"Permission denied"}));
    EXPECT_TRUE(mentions(ask(clients[other], "include /proc/" + workers[own] + "/mem"), {"Permission denied"}));
  }

  // Either the address is not mapped in the second user's worker, or something else is there.
  EXPECT_NE(ask(clients[1], "load " + addresses[0]), secrets[0]);
  process crasher = start_client(server, as_user(uids[1]));
  EXPECT_TRUE(mentions(ask(crasher, "store 8"), {"device lost"}));
  EXPECT_TRUE(eventually([&] { return !is_running(std::stoi(workers[1])); }));
  EXPECT_EQ(ask(clients[0], "kept"), secrets[0]);
  EXPECT_TRUE(is_running(std::stoi(workers[0])));
}

}  // namespace
}  // namespace clmux::test
