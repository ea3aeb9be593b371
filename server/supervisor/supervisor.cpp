#include "server/supervisor/supervisor.hpp"

#include <systemd/sd-daemon.h>
#include <unistd.h>

#include <csignal>

#include <spdlog/spdlog.h>

#include "common/device_filter.hpp"
#include "common/text.hpp"
#include "server/supervisor/reception.hpp"

namespace clmux::supervisor {
namespace {

using common::printable;
using common::result;

constexpr std::chrono::seconds listing_time{60};
/// A worker that is stuck inside its driver can outlast SIGKILL.
constexpr std::chrono::seconds stopping_time{10};

/// The daemon's life: it lists the devices, serves, and stops. It belongs to the loop's thread.
class lifecycle {
 public:
  lifecycle(event_loop& loop, const configuration& config, const socket_directory& sockets, common::descriptor ready)
      : m_loop{loop}, m_config{config}, m_sockets{sockets}, m_ready{std::move(ready)} {}

  result<> run(const std::vector<int>& signals) {
    for (const int number : signals) {
      auto watching = m_loop.on_signal(number, [this, number] { number == SIGCHLD ? reap() : stop(); });
      if (!watching) return common::pass_on(watching);
      m_signals.push_back(std::move(*watching));
    }
    m_loop.post([this] { list_devices(); });
    return m_loop.run().and_then([&] { return m_outcome; });
  }

 private:
  enum class phase { listing, serving, stopping };

  void list_devices() {
    if (m_phase != phase::listing) return;
    internal::Order order;
    order.set_list_devices(true);
    const auto on_report = [this](const internal::Report& report) {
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
    if (const auto ending = m_lister ? m_lister->reap() : std::nullopt) {
      // Serving waits for this, since the lister may have a board open.
      m_lister.reset();
      if (m_phase == phase::listing) {
        serve(m_listed ? "no OpenCL driver offers one: install a driver, such as pocl-opencl-icd"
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
    v1::DeviceList devices;
    for (const device_plan& plan : plans) {
      const v1::Device& device = *devices.add_devices() = plan.start.device();
      spdlog::info("device {}: {} ({})", device.index(), printable(device.name()), common::type_name(device.type()));
    }
    m_pool.emplace(m_loop, std::move(plans), m_config.idle_timeout);
    m_outcome = rpc_server::start(m_loop, *m_pool, devices).and_then([&](std::unique_ptr<rpc_server> rpc) {
      m_rpc = std::move(rpc);
      return m_reception.emplace(m_loop, *m_pool, *m_rpc, devices).open(m_sockets);
    });
    if (!m_outcome) return stop();

    spdlog::info("serving in {}", printable(m_sockets.path()));
    sd_notify(0, "READY=1");
    if (m_ready && ::write(m_ready.get(), "\n", 1) != 1) spdlog::debug("nobody is waiting on --ready-fd");
    m_ready.reset();
  }

  void stop() {
    if (std::exchange(m_phase, phase::stopping) == phase::stopping) return;
    spdlog::info("stopping");
    sd_notify(0, "STOPPING=1");
    m_reception.reset();
    if (m_lister) m_lister->stop();
    if (m_pool) m_pool->stop();
    m_deadline = m_loop.after(stopping_time, [this] {
      spdlog::error("a worker has outlasted SIGKILL: check its device's driver");
      m_loop.stop();
    });
    leave_when_alone();
  }

  void leave_when_alone() {
    if (m_phase == phase::stopping && !m_lister && (!m_pool || m_pool->worker_count() == 0)) m_loop.stop();
  }

  event_loop& m_loop;
  const configuration& m_config;
  const socket_directory& m_sockets;
  common::descriptor m_ready;
  phase m_phase = phase::listing;
  result<> m_outcome;
  std::vector<watch> m_signals;
  /// For the listing, or for the stop.
  watch m_deadline;
  std::unique_ptr<worker_process> m_lister;
  std::optional<v1::DeviceList> m_listed;
  std::optional<worker_pool> m_pool;
  std::unique_ptr<rpc_server> m_rpc;
  std::optional<reception> m_reception;
};

/// Blocks the signals that the loop will take, so that every later thread has them blocked too.
std::vector<int> take_over_signals() {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGCHLD, SIG_DFL);
  std::vector signals{SIGCHLD, SIGTERM, SIGINT};
  // Under nohup, a hang-up stays ignored.
  struct sigaction hang_up {};
  ::sigaction(SIGHUP, nullptr, &hang_up);
  if (hang_up.sa_handler != SIG_IGN) signals.push_back(SIGHUP);
  sigset_t blocked;
  ::sigemptyset(&blocked);
  for (const int number : signals) ::sigaddset(&blocked, number);
  ::pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
  return signals;
}

}  // namespace

result<> run(const configuration& config, const std::string& directory, common::descriptor ready) {
  const auto signals = take_over_signals();
  const auto sockets = socket_directory::claim(directory);
  if (!sockets) return common::pass_on(sockets);
  const auto loop = event_loop::create();
  if (!loop) return common::pass_on(loop);
  return lifecycle{**loop, config, **sockets, std::move(ready)}.run(signals);
}

}  // namespace clmux::supervisor
