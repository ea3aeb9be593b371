#include "server/supervisor/admin/metrics.hpp"

#include <atomic>
#include <ctime>
#include <future>

#include <prometheus/collectable.h>
#include <prometheus/exposer.h>
#include <prometheus/metric_family.h>

#include "common/base/text.hpp"
#include "common/protocol/tally.hpp"

namespace clmux::supervisor {
namespace {

using common::printable;
using prometheus::MetricType;
using labels = std::vector<prometheus::ClientMetric::Label>;

/// A batch system makes a label for each job, so one that is no longer used must leave the series.
constexpr std::uint64_t label_seconds = 3600;

class exposition {
 public:
  template <typename Number>
  void add(const std::string& name, MetricType type, const std::string& help, const labels& about, Number value) {
    prometheus::MetricFamily& family = m_families[name];
    family.name = "clmux_" + name;
    family.help = help;
    family.type = type;
    prometheus::ClientMetric& metric = family.metric.emplace_back();
    metric.label = about;
    metric.counter.value = metric.gauge.value = static_cast<double>(value);
  }

  void add_tally(const std::string& scope, const labels& about, const v1::Tally& tally) {
    const auto count = [&](const char* name, const char* help, auto value) {
      add(fmt::format("{}_{}_total", scope, name), MetricType::Counter, fmt::format("{}, by {}.", help, scope), about,
          value);
    };
    count("sessions", "Sessions begun", tally.sessions());
    count("launches", "Kernels run", tally.launches());
    count("busy_seconds", "Device time charged", static_cast<double>(tally.device_time_ns()) / 1e9);
    count("waiting_seconds", "Time from a kernel's being ready to its start",
          static_cast<double>(tally.waiting_ns()) / 1e9);
    count("builds", "Builds asked for", tally.builds());
    count("build_seconds", "Time spent waiting for builds", static_cast<double>(tally.build_time_ns()) / 1e9);
    count("uploaded_bytes", "Bytes moved to the device", tally.uploaded_bytes());
    count("downloaded_bytes", "Bytes moved from the device", tally.downloaded_bytes());
  }

  std::vector<prometheus::MetricFamily> take() {
    std::vector<prometheus::MetricFamily> all;
    all.reserve(m_families.size());
    for (auto& [name, family] : m_families) all.push_back(std::move(family));
    return all;
  }

 private:
  std::map<std::string, prometheus::MetricFamily> m_families;
};

void add_devices(const v1::Status& status, exposition& out) {
  for (const v1::DeviceStatus& device : status.devices()) {
    const labels about{{"device", std::to_string(device.index())}};
    out.add("device_info", MetricType::Gauge, "Names a device.", {about[0], {"name", printable(device.name())}}, 1);
    out.add("device_serving", MetricType::Gauge, "1 if the device is fit to serve.", about, device.serving());
    out.add("device_drained", MetricType::Gauge, "1 if the device is drained.", about, device.drained());
    out.add("device_open_sessions", MetricType::Gauge, "Sessions that are open.", about, device.sessions());
    out.add("device_workers", MetricType::Gauge, "Workers that have the device open.", about, device.workers());
    out.add("device_buffer_bytes", MetricType::Gauge, "Memory that sessions hold.", about, device.buffer_bytes());
    out.add_tally("device", about, device.tally());
  }
}

/// Sums the accounts and the sessions of each user and each grant.
void add_owners(const v1::Status& status, exposition& out) {
  struct holdings {
    v1::Tally tally;
    std::uint64_t buffer_bytes = 0;
    bool is_current = false;
  };
  // A grant goes by its name, which it keeps if it is made again.
  std::map<std::tuple<std::string, std::uint32_t, std::uint32_t>, holdings> owners;
  const auto holdings_of = [&](const auto& whose) -> holdings& {
    return owners[{whose.grant(), whose.grant().empty() ? whose.uid() : 0, whose.device()}];
  };
  std::map<std::uint32_t, std::string> names;
  const auto labels_of = [&](const std::string& grant, std::uint32_t uid, std::uint32_t device) {
    if (!grant.empty()) return labels{{"device", std::to_string(device)}, {"grant", printable(grant)}};
    if (!names.contains(uid)) names.emplace(uid, printable(common::user_text(uid)));
    return labels{{"device", std::to_string(device)}, {"uid", std::to_string(uid)}, {"user", names.at(uid)}};
  };

  const auto now = static_cast<std::uint64_t>(std::time(nullptr));
  for (const v1::Account& account : status.accounts().accounts()) {
    const bool is_recent = account.last_used() + label_seconds >= now;
    common::add(holdings_of(account).tally, account.tally());
    holdings_of(account).is_current |= is_recent;
    if (!is_recent || account.label().empty() || !account.grant().empty()) continue;
    labels about = labels_of("", account.uid(), account.device());
    about.push_back({"label", printable(account.label())});
    out.add_tally("label", about, account.tally());
  }
  for (const v1::Grant& grant : status.grants()) {
    if (grant.has_device()) owners[{grant.name(), 0, grant.device()}].is_current = true;
  }
  for (const v1::SessionStatus& session : status.sessions())
    holdings_of(session).buffer_bytes += session.usage().buffer_bytes();

  for (const auto& [whose, held] : owners) {
    const std::string scope = std::get<0>(whose).empty() ? "user" : "grant";
    if (scope == "grant" && !held.is_current) continue;
    const labels about = std::apply(labels_of, whose);
    out.add_tally(scope, about, held.tally);
    out.add(scope + "_buffer_bytes", MetricType::Gauge, fmt::format("Memory that a {}'s sessions hold.", scope), about,
            held.buffer_bytes);
  }
}

class status_collector final : public prometheus::Collectable {
 public:
  status_collector(event_loop& loop, administration& desk) : m_loop{&loop}, m_desk{&desk} {}

  /// The loop's thread is about to wait for the server's, which must then not wait for it.
  void give_up() { m_has_given_up = true; }

  std::vector<prometheus::MetricFamily> Collect() const override {
    const auto promise = std::make_shared<std::promise<v1::Status>>();
    auto answer = promise->get_future();
    m_loop->post([desk = m_desk, promise] {
      v1::GetStatusRequest request;
      request.set_accounts(true);
      desk->get_status({.administrator = true}, request, [promise](const v1::Status& now) { promise->set_value(now); });
    });
    while (answer.wait_for(std::chrono::milliseconds{50}) != std::future_status::ready) {
      if (m_has_given_up) return {};
    }
    const v1::Status status = answer.get();
    exposition out;
    add_devices(status, out);
    add_owners(status, out);
    return out.take();
  }

 private:
  event_loop* m_loop;
  administration* m_desk;
  std::atomic<bool> m_has_given_up = false;
};

class http_server final : public metrics_server {
 public:
  http_server(const std::string& address, event_loop& loop, administration& desk)
      : m_collector{std::make_shared<status_collector>(loop, desk)}, m_exposer{address} {
    m_exposer.RegisterCollectable(m_collector);
  }
  ~http_server() override { m_collector->give_up(); }

 private:
  std::shared_ptr<status_collector> m_collector;
  prometheus::Exposer m_exposer;
};

}  // namespace

common::result<std::unique_ptr<metrics_server>> metrics_server::start(const metrics_settings& settings,
                                                                      event_loop& loop, administration& desk) {
  const bool is_version_6 = settings.address.find(':') != std::string::npos;
  const std::string address =
      fmt::format("{}:{}", is_version_6 ? "[" + settings.address + "]" : settings.address, settings.port);
  try {
    return std::make_unique<http_server>(address, loop, desk);
  } catch (const std::exception&) {
    return common::fail(
        common::error_code::runtime,
        "cannot serve metrics on {}: give `[metrics]` a `port` that is free, and an `address` of this node", address);
  }
}

}  // namespace clmux::supervisor
