#include "client/ctl/compare.hpp"

#include <list>

#include <nlohmann/json.hpp>

#include "client/ctl/admin.hpp"
#include "client/ctl/process/opencl_front.hpp"
#include "client/ctl/process/private_daemon.hpp"
#include "client/ctl/process/team.hpp"
#include "common/base/text.hpp"

namespace clmux::ctl {
namespace {

using common::error_code;
using common::pass_on;
using common::result;

/// One of the two ways to run the copies: directly, or through clmux.
struct route {
  const char* name;
  /// What to try if a copy fails.
  const char* cure;
  /// The last is the one that is timed.
  std::list<team> teams;
  std::chrono::nanoseconds time{};

  result<> hold(const std::vector<std::string>& command, const comparison_plan& plan, const signal_inbox& signals,
                const std::function<void()>& prepare) {
    const result<> held = plan.warms_up ? teams.emplace_back(signals).hold(command, 1, prepare) : result<>{};
    return held.and_then([&] { return teams.emplace_back(signals).hold(command, plan.copies, prepare); });
  }

  /// Returns how clmuxctl should end. That is by a signal, if one has interrupted it.
  result<ending> run() {
    for (team& each : teams) {
      const team::outcome ended = each.run();
      if (ended.interruption != 0) return ending{.signal = ended.interruption};
      if (const ending& how = ended.failure; !how.is_success()) {
        return common::fail(error_code::runtime,
                            "a copy that ran {} ended with {} {}, so there is nothing to compare: {}", name,
                            how.signal != 0 ? "signal" : "status", how.signal != 0 ? how.signal : how.status, cure);
      }
      time = ended.time;
    }
    return ending{};
  }
};

/// Counts the sessions of all users so far. On a busy node, others' sessions can thus hide that the command has made
/// none.
result<std::uint64_t> count_sessions(const admin& daemon) {
  return daemon.call(v1::GetStatusRequest{}).map([](const v1::Status& status) {
    std::uint64_t count = 0;
    for (const v1::DeviceStatus& device : status.devices()) count += device.tally().sessions();
    return count;
  });
}

std::string comparison_text(const route& direct, const route& shared, unsigned copies, style form) {
  const auto direct_ns = static_cast<double>(direct.time.count());
  const auto shared_ns = static_cast<double>(shared.time.count());
  const double ratio = direct_ns / shared_ns;
  if (form == style::json)
    return document({{"copies", copies},
                     {"direct_ns", direct.time.count()},
                     {"clmux_ns", shared.time.count()},
                     {"speed_up", ratio}});
  table rows{{"COPIES", "DIRECT", "CLMUX", "SPEED-UP"}};
  rows.add({std::to_string(copies), duration_text(direct_ns), duration_text(shared_ns), fmt::format("{:.2f}", ratio)});
  return rows.text();
}

}  // namespace

result<ending> compare(const std::vector<std::string>& command, const comparison_plan& plan, style form) {
  const result<bool> needs_daemon = lacks_daemon(true);
  if (!needs_daemon) return pass_on(needs_daemon);
  const auto signals = signal_inbox::open();
  if (!signals) return pass_on(signals);
  private_daemon own_daemon{*signals};
  if (*needs_daemon) {
    if (auto launched = own_daemon.launch({}); !launched || !launched->is_success()) return launched;
  }

  // All are forked while there is one thread.
  route direct{"directly", "see that the command works by itself, with the device's own driver"};
  route shared{"through clmux", "run it with `clmuxctl run --opencl`, to see its output"};
  // clmux's driver may be installed beside the others, and offers no platform where it finds no daemon.
  const auto daemon = direct.hold(command, plan, *signals, [] { ::setenv("CLMUX_DIR", "/dev/null", 1); })
                          .and_then(offer_only_clmux)
                          .and_then([&] { return shared.hold(command, plan, *signals, [] {}); })
                          .and_then([] { return admin::connect(); });
  if (!daemon) return pass_on(daemon);

  if (auto ran = direct.run(); !ran || !ran->is_success()) return ran;
  const auto before = count_sessions(*daemon);
  if (!before) return pass_on(before);
  if (auto ran = shared.run(); !ran || !ran->is_success()) return ran;
  const auto after = count_sessions(*daemon);
  if (!after) return pass_on(after);
  if (*after == *before) {
    return common::fail(error_code::runtime,
                        "`{}` used no device through clmux, so there is nothing to compare: give an OpenCL program, "
                        "and have it choose a platform whose name starts with `clmux`",
                        common::printable(command.front()));
  }
  return print(comparison_text(direct, shared, plan.copies, form)).map([] { return ending{}; });
}

}  // namespace clmux::ctl
