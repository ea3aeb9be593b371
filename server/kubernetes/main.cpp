#include <csignal>

#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>
#include <CLI/CLI.hpp>

#include "common/base/text.hpp"
#include "server/kubernetes/plugin_server.hpp"
#include "server/kubernetes/pod_files.hpp"

namespace clmux::kubernetes {
namespace {

using common::result;

/// Keeps the kubelet up to date with the daemon, and the daemon with the kubelet. Either may come and go.
class plugin {
 public:
  explicit plugin(const settings& chosen) : m_settings{chosen} {}

  void take_turn() {
    report(m_daemon_trouble, follow_daemon());
    // An empty list would have the kubelet forget shares that pods hold.
    if (!m_shares.empty()) report(m_kubelet_trouble, follow_kubelet());
  }

 private:
  /// Once, and not at every turn.
  static void report(std::string& latest, const result<>& outcome) {
    const std::string trouble = outcome ? "" : outcome.error().message;
    if (std::exchange(latest, trouble) != trouble && !outcome) spdlog::warn("{}", trouble);
  }

  result<> follow_daemon() {
    const auto daemon = connect_admin(m_settings);
    const auto devices = daemon.and_then([](const common::admin& link) { return link.call(v1::ListDevicesRequest{}); });
    const auto status = devices.and_then([&](const v1::DeviceList&) { return daemon->call(v1::GetStatusRequest{}); });
    if (!status) {
      m_shares = offer_shares(m_settings, {}, {}, m_shares);
      return common::pass_on(status);
    }
    m_shares = offer_shares(m_settings, *devices, *status, m_shares);
    report(m_sweep_trouble, m_grants.sweep(*daemon, *status));
    if (!offer_shares(m_settings, *devices, *status).empty()) return {};
    return common::fail(common::error_code::runtime,
                        "there is no device to offer: check --devices against `clmuxctl devices`");
  }

  result<> follow_kubelet() {
    // A kubelet that starts deletes every plugin's socket.
    if (std::error_code unknown; !m_server || !exists(m_settings.plugin_socket(), unknown)) {
      m_server.reset();
      auto started = plugin_server::start(m_settings, m_pods, m_grants, m_shares);
      if (!started) return common::pass_on(started);
      m_server = std::move(*started);
      m_next_registration = {};
    }
    m_server->offer(m_shares);
    if (m_server->is_watched() || common::clock::now() < m_next_registration) return {};
    return register_plugin(m_settings).map([this] {
      spdlog::info("offered the kubelet {} of {}", m_shares.size(), resource_name);
      m_next_registration = common::clock::now() + std::chrono::seconds{5};
    });
  }

  const settings& m_settings;
  pod_list m_pods{m_settings};
  pod_grants m_grants{m_settings, m_pods};
  /// Empty until the daemon has first listed a device to offer.
  share_health m_shares;
  std::unique_ptr<plugin_server> m_server;
  /// Until then, the kubelet may be about to watch.
  common::clock::time_point m_next_registration;
  std::string m_daemon_trouble;
  std::string m_sweep_trouble;
  std::string m_kubelet_trouble;
};

int complain(const std::string& message) {
  fmt::print(stderr, "clmux-device-plugin: {}\n", message);
  return EXIT_FAILURE;
}

int serve(const settings& chosen) {
  // Before gRPC starts its threads.
  sigset_t endings;
  ::sigemptyset(&endings);
  for (const int number : {SIGTERM, SIGINT}) ::sigaddset(&endings, number);
  ::pthread_sigmask(SIG_BLOCK, &endings, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
  spdlog::set_default_logger(spdlog::stderr_logger_mt("clmux-device-plugin"));
  if (const auto prepared = prepare_pod_files(chosen); !prepared) return complain(prepared.error().message);

  constexpr timespec interval{.tv_nsec = 500'000'000};
  plugin running{chosen};
  do {
    running.take_turn();
  } while (::sigtimedwait(&endings, nullptr, &interval) < 0);
  return EXIT_SUCCESS;
}

}  // namespace
}  // namespace clmux::kubernetes

int main(int argc, char** argv) {
  using namespace clmux;
  kubernetes::settings chosen;
  CLI::App app{"Offers shares of a clmux daemon's devices to the kubelet.", "clmux-device-plugin"};
  app.set_version_flag("--version", "clmux-device-plugin " CLMUX_VERSION);
  app.option_defaults()->always_capture_default();
  const CLI::Validator absolute{
      [](const std::string& path) { return path.starts_with('/') ? "" : "give an absolute path"; }, ""};
  app.add_option("--shares", chosen.shares, "How many to offer of each device")->check(CLI::Range(1, 1000));
  app.add_option("--devices", chosen.devices, "Which to offer, if not all: indices, types or parts of names");
  app.add_option("--context-mib", chosen.context_mib, "What to take from a pod's memory for its context on a GPU")
      ->check(CLI::Range(0, 1 << 20));
  app.add_option("--share-context", chosen.sharing_namespaces, "A namespace whose pods share a context")
      ->type_name("NAMESPACE");
  app.add_option("--daemon-dir", chosen.daemon_directory, "The daemon's directory")->check(absolute);
  app.add_option("--kubelet-dir", chosen.kubelet_directory, "Holds device-plugins and pod-resources")->check(absolute);
  app.add_option("--dir", chosen.directory, "Where to put what pods mount")->check(absolute);
  app.add_option("--own-pod", chosen.own_pod, "End no grant while the kubelet does not list this pod")
      ->type_name("NAMESPACE/NAME");
  app.add_option("--grace", chosen.grace_seconds, "Seconds to keep a pod's grant after the pod has ended")
      ->check(CLI::Range(0.0, 86400.0));
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& mistake) {
    return kubernetes::complain(common::printable(mistake.what()) + ": see `clmux-device-plugin --help`");
  }
  return kubernetes::serve(chosen);
}
