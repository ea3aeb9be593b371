#include <future>

#include "tests/integration/grants/tenant.hpp"
#include "tests/integration/kubernetes/fake_kubelet.hpp"

namespace clmux::test {
namespace {

namespace fs = std::filesystem;

/// A daemon, a kubelet, and a plugin that offers four shares of each device.
struct node {
  explicit node(const texts& more = {}, environment changes = {})
      : server{"[[device]]\nmulti_user = true\n",
               with_passing_caches(std::move(changes)),
               product_path("clmuxd"),
               {"--state-dir", state.path()}} {
    arguments.insert(arguments.end(), more.begin(), more.end());
    kubelet.emplace(root.path());
    start_plugin();
  }

  void start_plugin() {
    plugin.emplace(arguments);
    kubelet->await_plugin();
  }

  /// Returns the directory that its container finds the daemon in.
  std::string start(const texts& shares) {
    const auto setup = kubelet->allocate(shares);
    kubelet->start(shares);
    for (const v1beta1::Mount& each : setup.mounts()) {
      if (each.container_path() == setup.envs().at("CLMUX_DIR")) return fs::canonical(each.host_path());
    }
    throw std::runtime_error{"the container has no daemon"};
  }

  std::string start_pod(const std::string& name_space, const std::string& name, const texts& shares) {
    kubelet->add_pod(name_space, name, {{"main", shares}});
    return start(shares);
  }

  std::string refusal_of(const texts& shares) try {
    return "it started in " + start(shares);
  } catch (const std::runtime_error& refusal) {
    return refusal.what();
  }

  [[nodiscard]] json grant(const std::string& name) const { return only(server.status().at("grants"), "name", name); }

  temporary_directory root;
  temporary_directory state;
  daemon server;
  texts arguments{product_path("clmux-device-plugin"),
                  "--shares=4",
                  "--grace=0",
                  "--daemon-dir=" + server.dir(),
                  "--kubelet-dir=" + root.path().native(),
                  "--dir=" + (root.path() / "files").native()};
  std::optional<fake_kubelet> kubelet;
  std::optional<process> plugin;
};

TEST(device_plugin, gives_a_pod_one_grant_for_all_its_containers_and_ends_it_with_the_pod) {
  node host{{"--devices=0"}};
  const texts shares = host.kubelet->await_healthy(4);
  EXPECT_EQ(host.kubelet->resource(), "clmux.dev/share");
  ASSERT_EQ(ctl(host.server, {"grant", "by-hand", "--device", "0"}).status, 0);
  host.kubelet->add_pod("shop", "web", {{"a", {shares[0], shares[1]}}, {"b", {shares[2]}}});
  const std::string directory = host.start({shares[1], shares[0]});
  EXPECT_EQ(host.start({shares[2]}), directory);

  const std::uint64_t memory = ctl_json(host.server, {"devices"}).at("devices").at(0).at("memory_bytes");
  const json limits{{"user_memory", memory / 4 * 3}, {"weight", 3}};
  EXPECT_EQ(host.grant("pod:shop/web/a,b").at("limits"), limits);
  tenant client{directory};
  host.kubelet->await_sweep();
  EXPECT_EQ(client.ask("advance 1"), "4");

  host.kubelet->remove_pod("web");
  host.kubelet->await_sweep();
  EXPECT_TRUE(mentions(client.ask("advance 1"), {"revoked"}));
  EXPECT_EQ(host.server.status().at("grants").size(), 1);
  EXPECT_NE(host.start_pod("shop", "next", {shares[0]}), directory);
}

TEST(device_plugin, mounts_the_icd_that_its_environment_names_and_nothing_writable) {
  node host{{"--devices=0"}};
  const texts shares = host.kubelet->await_healthy(4);
  host.kubelet->add_pod("shop", "web", {{"main", shares}});
  const auto setup = host.kubelet->allocate(shares);
  const fs::path icd = setup.envs().at("OCL_ICD_VENDORS");
  bool is_mounted = false;
  for (const v1beta1::Mount& each : setup.mounts()) {
    EXPECT_TRUE(each.read_only());
    is_mounted |= each.container_path() == icd.parent_path() && exists(each.host_path() / icd.filename());
  }
  EXPECT_TRUE(is_mounted);
}

TEST(device_plugin, lets_only_a_chosen_namespace_share_a_context) {
  node host{{"--devices=0", "--share-context=team"}};
  const texts shares = host.kubelet->await_healthy(4);
  const texts spaces{"team", "team", "other", "other"};
  std::vector<json> workers;
  for (std::size_t at = 0; at < spaces.size(); ++at) {
    const std::string directory = host.start_pod(spaces[at], std::to_string(at), {shares[at]});
    workers.push_back(only(host.server.status().at("grants"), "directory", directory).at("worker_uid"));
  }
  EXPECT_EQ(workers[0], workers[1]);
  EXPECT_EQ(std::set(workers.begin(), workers.end()).size(), 3);
}

TEST(device_plugin, prefers_the_fullest_device_that_has_room_and_says_why_it_refuses) {
  node host{{}, {{"POCL_DEVICES", "pthread basic"}}};
  if (ctl_json(host.server, {"devices"}).at("devices").size() != 2) GTEST_SKIP() << "this needs two devices";
  const texts all = host.kubelet->await_healthy(8);
  const texts free{all[0], all[1], all[2], all[6], all[7]};
  EXPECT_EQ(host.kubelet->preferred(free, {}, 2), (texts{all[6], all[7]}));
  EXPECT_EQ(host.kubelet->preferred(free, {}, 3), (texts{all[0], all[1], all[2]}));
  EXPECT_EQ(host.kubelet->preferred(free, {all[2]}, 2), (texts{all[0], all[2]}));
  EXPECT_EQ(host.kubelet->preferred(free, {}, 4), texts{});

  EXPECT_TRUE(mentions(host.refusal_of({all[0], all[7]}), {"on 2 devices", "ask for fewer"}));
  host.kubelet->add_pod("shop", "split", {{"a", {all[0]}}, {"b", {all[7]}}});
  EXPECT_TRUE(mentions(host.refusal_of({all[0]}), {"on 2 devices", "Delete this pod"}));
  EXPECT_TRUE(mentions(host.refusal_of({all[1]}), {"lists no pod"}));
  EXPECT_TRUE(mentions(host.refusal_of({"../x"}), {"not a share's id"}));
  EXPECT_EQ(host.server.status().at("grants"), json::array());
}

TEST(device_plugin, refuses_at_admission_what_could_never_start) {
  node host{{"--devices=0"}};
  const texts shares = host.kubelet->await_healthy(4);
  EXPECT_THROW(host.kubelet->allocate({"00000000-0"}), std::runtime_error);
  EXPECT_TRUE(mentions(host.refusal_of({shares[0]}), {"lists no pod", "Delete this pod"}));
}

TEST(device_plugin, keeps_the_containers_of_a_pod_on_one_device) {
  node host{{}, {{"POCL_DEVICES", "pthread basic"}}};
  if (ctl_json(host.server, {"devices"}).at("devices").size() != 2) GTEST_SKIP() << "this needs two devices";
  const texts all = host.kubelet->await_healthy(8);
  // The fullest device has room for either container, and not for both.
  const texts free{all[0], all[4], all[5], all[6], all[7]};
  for (int made = 0; made < 2; ++made) {
    host.kubelet->add_pod("shop", "pair", {{"a", {}}, {"b", {}}});
    EXPECT_EQ(host.kubelet->preferred(free, {}, 1), texts{all[4]});
    host.kubelet->add_pod("shop", "pair", {{"a", {all[4]}}, {"b", {}}});
    EXPECT_EQ(host.kubelet->preferred({all[0], all[5], all[6], all[7]}, {}, 1), texts{all[5]});

    host.kubelet->add_pod("shop", "single" + std::to_string(made), {{"main", {}}});
    EXPECT_EQ(host.kubelet->preferred(free, {}, 1), texts{all[0]});
  }
}

TEST(device_plugin, follows_the_daemons_health_both_ways) {
  node host{{"--devices=0"}};
  const texts shares = host.kubelet->await_healthy(4);
  ASSERT_EQ(ctl(host.server, {"drain", "0"}).status, 0);
  host.kubelet->await_healthy(0);
  ASSERT_EQ(ctl(host.server, {"resume", "0"}).status, 0);
  EXPECT_EQ(host.kubelet->await_healthy(4), shares);
  host.server.stop();
  host.kubelet->await_healthy(0);
  host.server.start();
  EXPECT_EQ(host.kubelet->await_healthy(4), shares);
}

TEST(device_plugin, keeps_a_running_pod_through_its_own_restart_and_the_kubelets) {
  node host{{"--devices=0", "--own-pod=system/plugin"}};
  host.kubelet->add_pod("system", "plugin", {});
  const texts shares = host.kubelet->await_healthy(4);
  const std::string directory = host.start_pod("shop", "web", {shares[0]});
  host.start_pod("shop", "brief", {shares[1]});
  tenant client{directory};
  EXPECT_EQ(client.ask("advance 1"), "4");

  host.plugin.reset();
  host.kubelet->remove_pod("brief");
  host.start_plugin();
  EXPECT_EQ(host.kubelet->await_healthy(4), shares);
  host.server.await_status([](const json& status) { return status.at("grants").size() == 1; });

  // It has not yet heard of any pod from the API server.
  host.kubelet.emplace(host.root.path());
  host.kubelet->await_plugin();
  EXPECT_EQ(host.kubelet->await_healthy(4), shares);
  host.kubelet->await_sweep();
  host.kubelet->add_pod("shop", "web", {{"main", {shares[0]}}});
  host.kubelet->start({shares[0]});
  EXPECT_EQ(host.grant("pod:shop/web/main").at("directory"), directory);
  EXPECT_EQ(client.ask("advance 2"), "14");
}

TEST(device_plugin, keeps_a_running_pod_through_a_restart_of_the_daemon) {
  node host{{"--devices=0"}};
  const texts shares = host.kubelet->await_healthy(4);
  const std::string directory = host.start_pod("shop", "web", {shares[0]});
  const json before = host.grant("pod:shop/web/main");
  tenant client{directory};
  EXPECT_EQ(client.ask("advance 1"), "4");

  host.server.stop();
  host.kubelet->await_healthy(0);
  client.order("advance 2");
  host.server.start();
  EXPECT_EQ(host.kubelet->await_healthy(4), shares);
  EXPECT_EQ(client.answer(), "14");
  host.kubelet->await_sweep();
  EXPECT_EQ(host.grant("pod:shop/web/main"), before);

  host.kubelet->remove_pod("web");
  host.server.await_status([](const json& status) { return status.at("grants").empty(); });
}

TEST(device_plugin, starts_pods_side_by_side_while_a_worker_is_stuck) {
  node host{{"--devices=0"}};
  const texts shares = host.kubelet->await_healthy(4);
  tenant client{host.server.dir()};
  ASSERT_EQ(client.ask("hold 1"), "done");
  const pid_t worker = host.server.status().at("workers").at(0).at("pid");
  ASSERT_EQ(::kill(worker, SIGSTOP), 0);
  const auto begun = std::chrono::steady_clock::now();
  std::vector<std::future<std::string>> pods;
  for (const std::string& share : shares)
    pods.push_back(std::async(std::launch::async, [&host, share] { return host.start_pod("shop", share, {share}); }));
  for (auto& each : pods) EXPECT_NO_THROW(each.get());
  // Each waits 2 s for the worker.
  EXPECT_TRUE(std::chrono::steady_clock::now() - begun < std::chrono::seconds{7});
  ::kill(worker, SIGCONT);
}

TEST(device_plugin, gives_a_new_pod_of_an_old_name_a_grant_of_its_own) {
  node host{{"--devices=0"}};
  const texts shares = host.kubelet->await_healthy(4);
  tenant old{host.start_pod("shop", "web", shares)};
  EXPECT_EQ(old.ask("advance 1"), "4");
  const json uid = host.grant("pod:shop/web/main").at("uid");
  host.start_pod("shop", "web", shares);
  EXPECT_NE(host.grant("pod:shop/web/main").at("uid"), uid);
  EXPECT_TRUE(mentions(old.ask("advance 1"), {"revoked"}));
  host.start_pod("shop", "web", {shares[0]});
  EXPECT_EQ(host.grant("pod:shop/web/main").at("limits").at("weight"), 1);
}

TEST(device_plugin, reopens_a_grant_that_has_lost_its_socket_when_a_container_restarts) {
  node host{{"--devices=0"}};
  const texts shares = host.kubelet->await_healthy(4);
  const std::string directory = host.start_pod("shop", "web", shares);
  ASSERT_TRUE(fs::remove(directory + "/session.sock"));
  host.kubelet->start(shares);
  ASSERT_TRUE(fs::exists(directory + "/session.sock"));
  EXPECT_EQ(tenant{directory}.ask("advance 1"), "4");
}

TEST(device_plugin, names_a_bad_option) {
  const std::string program = product_path("clmux-device-plugin");
  const temporary_directory root;
  EXPECT_TRUE(complained(run({program, "--shares=0"}), 1, {"--shares", "1000"}));
  EXPECT_TRUE(complained(run({program, "--dir=here"}), 1, {"--dir", "absolute"}));
  EXPECT_TRUE(complained(run({program, "--dir=" + root.write("file", "")}), 1, {"--dir", "writable"}));
}

}  // namespace
}  // namespace clmux::test
