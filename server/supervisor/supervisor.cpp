#include "server/supervisor/supervisor.hpp"

#include <systemd/sd-daemon.h>
#include <unistd.h>

#include <csignal>
#include <future>

#include <spdlog/spdlog.h>

#include "common/base/text.hpp"
#include "common/os/shortage.hpp"
#include "common/os/thread.hpp"
#include "common/protocol/device_filter.hpp"
#include "server/supervisor/accept/acceptor.hpp"
#include "server/supervisor/accept/hello_handler.hpp"
#include "server/supervisor/admin/administration.hpp"
#include "server/supervisor/admin/metrics.hpp"

namespace clmux::supervisor {
namespace {

using common::printable;
using common::result;

constexpr std::chrono::seconds listing_time{60};
constexpr std::chrono::seconds stuck_check_interval{1};
constexpr std::chrono::seconds directory_check_interval{2};

/// The daemon's life: it lists the devices, serves, and stops. It belongs to the loop's thread.
class lifecycle {
 public:
  lifecycle(event_loop& loop, const options& chosen, configuration config, const socket_directory& sockets,
            common::descriptor ready)
      : m_loop{loop},
        m_options{chosen},
        m_config{std::move(config)},
        m_sockets{sockets},
        m_ready{std::move(ready)},
        m_limits{m_config} {}

  result<> run(const std::vector<int>& signals) {
    for (const int number : signals) {
      auto watching = m_loop.on_signal(number, [this, number] { handle(number); });
      if (!watching) return common::pass_on(watching);
      m_signals.push_back(std::move(*watching));
    }
    m_loop.post([this] { list_devices(); });
    const result<> ran = m_loop.run();
    if (m_pool) m_pool->watchers().books.save();
    return ran ? m_outcome : ran;
  }

 private:
  enum class phase { listing, serving, stopping };

  void handle(int signal) {
    if (signal == SIGCHLD) return reap();
    if (signal == SIGHUP) return static_cast<void>(reload());
    m_phase != phase::stopping ? stop() : stop_at_once();
  }

  v1::ReloadReply reload() {
    v1::ReloadReply reply;
    auto latest = m_options.read_settings();
    const result<> usable = latest.and_then([&](const configuration& config) { return serve_metrics(config.metrics); });
    if (!usable) {
      const common::error cause{usable.error().code, usable.error().message + "; the old settings stand"};
      spdlog::error("cannot reload: {}", cause.message);
      common::to_wire(cause, *reply.mutable_error());
      return reply;
    }
    m_config = std::move(*latest);
    m_limits.configure(m_config);
    if (m_pool) {
      m_pool->set_idle_timeout(m_config.idle_timeout);
      for (const auto& each : workers()) each.process.update_limits(m_limits);
      const auto plans = plan_devices(m_config, m_listed.value_or(v1::DeviceList{}));
      reply.set_needs_restart(!std::ranges::equal(plans, m_pool->devices(), {}, {}, &device_state::plan));
    }
    spdlog::info("reloaded the configuration");
    if (reply.needs_restart()) spdlog::warn("the changes to `[[device]]` or `[confinement]` hold from the next start");
    return reply;
  }

  /// If this fails, they are served as before.
  result<> serve_metrics(const metrics_settings& wanted) {
    if (!m_administration || wanted == m_metrics_settings) return {};
    // The old address may overlap the new one.
    m_metrics.reset();
    const auto start = [&](const metrics_settings& settings) -> result<> {
      if (!settings.enabled) return {};
      return metrics_server::start(settings, m_loop, *m_administration).map([&](auto server) {
        m_metrics = std::move(server);
      });
    };
    result<> started = start(wanted);
    if (started) m_metrics_settings = wanted;
    if (!started && !start(m_metrics_settings)) m_metrics_settings = {};
    return started;
  }

  void list_devices() {
    if (m_phase != phase::listing) return;
    internal::Order order;
    order.mutable_list_devices();
    const auto on_report = [this](const internal::Report& report, common::descriptor /*attachment*/) {
      if (report.has_failed()) {
        m_load_failures = "a driver does not load: " + report.failed().message();
        return;
      }
      if (report.has_devices()) m_listed = report.devices();
      m_lister->stop();
    };
    auto lister = worker_process::spawn(m_loop, std::move(order), {.on_report = on_report});
    if (!lister) return serve(lister.error().message + ": check clmux's installation");
    m_lister = std::move(*lister);
    m_deadline = m_loop.after(listing_time, [this] {
      m_lister->stop();
      serve(fmt::format("the drivers listed none in {} s: check them with clinfo", listing_time.count()));
    });
  }

  void reap() {
    if (m_pool) m_pool->reap();
    if (m_hello_handler) m_hello_handler->answer_inquiries();
    if (const auto ending = m_lister ? m_lister->reap() : std::nullopt) {
      // Serving waits for this, since the lister may have a board open.
      m_lister.reset();
      if (m_phase == phase::listing) {
        serve(m_listed
                  ? m_load_failures.value_or("no OpenCL driver offers one: install a driver, such as pocl-opencl-icd")
                  : "the process that lists them " + ending->text + ": check the OpenCL drivers with clinfo");
      }
    }
    leave_when_alone();
  }

  /// `if_none` is the cause and the cure, should there be no devices.
  void serve(const std::string& if_none) {
    m_phase = phase::serving;
    m_deadline = {};
    auto plans = plan_devices(m_config, m_listed.value_or(v1::DeviceList{}));
    if (plans.empty()) spdlog::warn("there are no devices: {}, then restart clmuxd", if_none);
    if (!plans.empty() && m_load_failures) spdlog::warn(*m_load_failures);
    v1::DeviceList devices;
    for (const device_plan& plan : plans) {
      const v1::Device& device = *devices.add_devices() = plan.start.device();
      spdlog::info("device {}: {} ({})", device.index(), printable(device.name()), common::type_name(device.type()));
    }
    m_pool.emplace(m_loop, std::move(plans), m_limits, m_config.idle_timeout, [this] { review(); });
    acceptor::handlers notify{
        .on_hello = [this](caller guest, const v1::Hello& hello) { m_hello_handler->receive(std::move(guest), hello); },
        .on_anonymous = [this](common::descriptor connection) { m_rpc->serve_anonymous(std::move(connection)); }};
    m_acceptor.emplace(m_loop, m_config.access, m_limits, std::move(notify));
    m_grants.emplace(*m_pool, m_limits, *m_acceptor, m_sockets.path());
    m_administration.emplace(m_loop, *m_pool, m_limits, *m_grants, m_options.state_directory,
                             [this] { return reload(); });
    // A daemon that has lost its directory may have a successor, whose accounts these would replace.
    if (m_options.state_directory)
      m_outcome =
          m_pool->watchers().books.keep_in(*m_options.state_directory, [this] { return !m_sockets.lost_file(); });
    const std::string orders_directory = m_options.state_directory.value_or(m_sockets.path());
    if (m_outcome) m_outcome = m_administration->keep_drains_in(orders_directory);
    if (!m_outcome) return stop();
    m_outcome = rpc_server::start(m_loop, *m_administration, devices).and_then([&](std::unique_ptr<rpc_server> rpc) {
      m_rpc = std::move(rpc);
      review();
      m_hello_handler.emplace(m_loop, *m_pool, *m_rpc, devices);
      return m_acceptor->open(m_sockets).and_then([&] { return m_grants->keep_in(orders_directory); });
    });
    if (!m_outcome) return stop();

    // The devices matter more than their metrics.
    if (const auto served = serve_metrics(m_config.metrics); !served) spdlog::error(served.error().message);
    spdlog::info("serving in {}", printable(m_sockets.path()));
    sd_notify(0, "READY=1");
    if (m_ready && ::write(m_ready.get(), "\n", 1) != 1) spdlog::debug("nobody is waiting on --ready-fd");
    m_ready.reset();
    check_directory();
  }

  /// If its files have been removed, nobody can reach the daemon, and another may have the directory. It then only
  /// finishes its sessions.
  void check_directory() {
    if (m_phase != phase::serving) return;
    if (const auto lost = m_outcome ? m_sockets.lost_file() : std::nullopt) {
      m_outcome = common::fail(common::error_code::runtime,
                               "{} was removed while the daemon ran: leave its directory alone, and start clmuxd again",
                               printable(*lost));
      spdlog::error(
          "{} has been removed, so this daemon saves no more accounts, and will stop when its last session has ended",
          printable(*lost));
    }
    if (!m_outcome && m_administration->totals().sessions() == 0) return stop();
    m_directory_check = m_loop.after(directory_check_interval, [this] { check_directory(); });
  }

  void review() {
    if (m_rpc) m_rpc->publish_health(m_pool->health());
    m_grants->review();
    m_administration->review();
  }

  void stop() {
    m_phase = phase::stopping;
    spdlog::info("stopping");
    sd_notify(0, "STOPPING=1");
    if (m_lister) m_lister->stop();
    if (m_acceptor && m_sockets.is_activated()) m_acceptor->close();
    if (m_pool) m_pool->stop(m_sockets.is_activated());
    leave_when_alone();
  }

  void stop_at_once() {
    spdlog::info("stopping at once");
    if (m_lister) m_lister->kill();
    for (const auto& each : workers()) each.process.kill("was killed when the daemon was told to stop at once");
  }

  void leave_when_alone() {
    if (m_phase != phase::stopping) return;
    const auto left = workers();
    if ((m_lister && !m_lister->is_stuck()) ||
        std::any_of(left.begin(), left.end(), [](const auto& each) { return !each.process.is_stuck(); })) {
      m_deadline = m_loop.after(stuck_check_interval, [this] { leave_when_alone(); });
      return;
    }
    if (m_lister || !left.empty()) spdlog::error("a worker is still running after SIGKILL: check its device's driver");
    m_loop.stop();
  }

  [[nodiscard]] std::vector<worker_pool::member> workers() const {
    return m_pool ? m_pool->workers() : std::vector<worker_pool::member>{};
  }

  event_loop& m_loop;
  const options& m_options;
  configuration m_config;
  const socket_directory& m_sockets;
  common::descriptor m_ready;
  limit_policy m_limits;
  phase m_phase = phase::listing;
  result<> m_outcome;
  std::vector<watch> m_signals;
  /// For the listing, or for the stop.
  watch m_deadline;
  watch m_directory_check;
  std::unique_ptr<worker_process> m_lister;
  std::optional<v1::DeviceList> m_listed;
  std::optional<std::string> m_load_failures;
  std::optional<worker_pool> m_pool;
  std::optional<grants> m_grants;
  std::unique_ptr<rpc_server> m_rpc;
  /// It goes before the server, whose threads may be waiting for its replies.
  std::optional<administration> m_administration;
  std::optional<hello_handler> m_hello_handler;
  std::optional<acceptor> m_acceptor;
  metrics_settings m_metrics_settings;
  std::unique_ptr<metrics_server> m_metrics;
};

/// Blocks the signals that the loop will take, so that every later thread has them blocked too.
std::vector<int> take_over_signals() {
  // A batch system warns every process of a job with the user's signals, and a daemon may be among those.
  for (const int number : {SIGPIPE, SIGXFSZ, SIGUSR1, SIGUSR2}) std::signal(number, SIG_IGN);
  std::signal(SIGCHLD, SIG_DFL);
  std::signal(SIGHUP, SIG_DFL);
  std::vector signals{SIGCHLD, SIGTERM, SIGINT, SIGHUP};
  sigset_t blocked;
  ::sigemptyset(&blocked);
  for (const int number : signals) ::sigaddset(&blocked, number);
  ::pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
  return signals;
}

/// Checks that the daemon has enough descriptors to refuse a client, and can start the threads that gRPC needs, which
/// otherwise aborts. Starting threads is the only test that covers both `ulimit -u` and a cgroup's `pids.max`.
result<> check_room_to_serve() {
  constexpr long least_descriptors = 32;
  constexpr int least_threads = 16;
  if (::sysconf(_SC_OPEN_MAX) < least_descriptors) return common::out_of_descriptors("cannot serve");
  std::promise<void> counting;
  result<> room;
  const std::shared_future counted = counting.get_future().share();
  for (int count = 0; room && count < least_threads; ++count)
    room = common::start_thread("clmuxd", [counted] { counted.wait(); });
  counting.set_value();
  return room;
}

}  // namespace

result<configuration> options::read_settings() const {
  const bool is_absent =
      !config_file || (config_is_optional && ::access(config_file->c_str(), F_OK) != 0 && errno == ENOENT);
  auto config = is_absent ? configuration{} : read_configuration(*config_file);
  if (config) config->access.owner_administers = !system;
  return config;
}

result<> run(const options& chosen, common::descriptor ready) {
  auto config = chosen.read_settings();
  if (!config) return common::pass_on(config);
  const auto signals = take_over_signals();
  if (const result<> room = check_room_to_serve(); !room) return room;
  const auto sockets = socket_directory::claim(chosen.directory);
  if (!sockets) return common::pass_on(sockets);
  const auto loop = event_loop::create();
  if (!loop) return common::pass_on(loop);
  return lifecycle{**loop, chosen, std::move(*config), **sockets, std::move(ready)}.run(signals);
}

}  // namespace clmux::supervisor
