#include "client/ctl/inspect/top.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <map>
#include <sstream>
#include <thread>

#include <nlohmann/json.hpp>

#include "client/ctl/admin.hpp"
#include "common/base/clock.hpp"
#include "common/base/text.hpp"
#include "common/protocol/tally.hpp"

namespace clmux::ctl {
namespace {

using std::to_string;

/// What a device, a user or a process did in the interval, and what it held at its end.
struct load {
  std::uint32_t device = 0;
  std::uint32_t uid = 0;
  std::uint32_t pid = 0;
  std::string name;
  std::string label;
  std::string grant;
  bool drained = false;
  v1::Tally done;
  std::uint64_t sessions = 0;
  std::uint64_t buffer_bytes = 0;
};

struct interval {
  double seconds = 0;
  std::vector<load> devices;
  std::vector<load> users;
  std::vector<load> processes;

  [[nodiscard]] double rate(std::uint64_t count) const { return static_cast<double>(count) / seconds; }
};

using user_key = std::pair<std::uint32_t, std::uint32_t>;

std::map<user_key, v1::Tally> tallies_of_users(const v1::Status& status) {
  std::map<user_key, v1::Tally> tallies;
  for (const v1::Account& each : status.accounts().accounts())
    common::add(tallies[{each.uid(), each.device()}], each.tally());
  return tallies;
}

/// Leaves out those that did nothing and have no session.
template <typename Key>
std::vector<load> busiest_first(const std::map<Key, load>& loads) {
  std::vector<load> sorted;
  for (const auto& [key, each] : loads) {
    if (each.sessions != 0 || each.done.ByteSizeLong() != 0) sorted.push_back(each);
  }
  std::stable_sort(sorted.begin(), sorted.end(), [](const load& left, const load& right) {
    return left.done.device_time_ns() > right.done.device_time_ns();
  });
  return sorted;
}

interval between(const v1::Status& before, const v1::Status& after) {
  interval passed{static_cast<double>(after.time_ns() - before.time_ns()) / 1e9};
  for (const v1::DeviceStatus& device : after.devices()) {
    load& entry = passed.devices.emplace_back(load{.device = device.index(),
                                                   .name = device.name(),
                                                   .drained = device.drained(),
                                                   .sessions = device.sessions(),
                                                   .buffer_bytes = device.buffer_bytes()});
    common::add_growth(entry.done, before.devices(static_cast<int>(device.index())).tally(), device.tally());
  }

  std::map<user_key, load> users;
  std::map<std::uint32_t, std::string> grants;
  for (const v1::Account& each : after.accounts().accounts()) grants[each.uid()] = each.grant();
  for (const v1::SessionStatus& each : after.sessions()) grants[each.uid()] = each.grant();
  const auto user_of = [&](const user_key& key) -> load& {
    const auto [entry, is_new] =
        users.try_emplace(key, load{.device = key.second, .uid = key.first, .grant = grants[key.first]});
    if (is_new) entry->second.name = owner_text(key.first, entry->second.grant);
    return entry->second;
  };
  auto earlier = tallies_of_users(before);
  for (const auto& [key, tally] : tallies_of_users(after)) common::add_growth(user_of(key).done, earlier[key], tally);

  std::map<std::uint64_t, v1::SessionUsage> usages;
  for (const v1::SessionStatus& each : before.sessions()) usages[each.id()] = each.usage();
  // A process has one session on each device.
  std::map<std::uint64_t, load> processes;
  for (const v1::SessionStatus& each : after.sessions()) {
    load& process =
        processes[each.id()] = {each.device(), each.uid(), each.pid(), each.name(), each.label(), each.grant()};
    common::add_growth(process.done, usages[each.id()], each.usage());
    for (load* holder : {&process, &user_of({each.uid(), each.device()})}) {
      ++holder->sessions;
      holder->buffer_bytes += each.usage().buffer_bytes();
    }
  }
  passed.users = busiest_first(users);
  passed.processes = busiest_first(processes);
  return passed;
}

double mean_wait_ns(const v1::Tally& done) {
  return done.launches() == 0 ? 0 : static_cast<double>(done.waiting_ns()) / static_cast<double>(done.launches());
}

std::string as_json(const interval& passed) {
  const auto list = [&](const std::vector<load>& loads, json (*identify)(const load&)) {
    json entries = json::array();
    for (const load& each : loads) {
      json entry = identify(each);
      entry.update({{"busy", passed.rate(each.done.device_time_ns()) / 1e9},
                    {"building", passed.rate(each.done.build_time_ns()) / 1e9},
                    {"builds_per_second", passed.rate(each.done.builds())},
                    {"launches_per_second", passed.rate(each.done.launches())},
                    {"mean_wait_ns", mean_wait_ns(each.done)},
                    {"uploaded_bytes_per_second", passed.rate(each.done.uploaded_bytes())},
                    {"downloaded_bytes_per_second", passed.rate(each.done.downloaded_bytes())},
                    {"buffer_bytes", each.buffer_bytes},
                    {"sessions", each.sessions}});
      entries.push_back(std::move(entry));
    }
    return entries;
  };
  const auto device = [](const load& each) {
    return json{{"device", each.device}, {"name", each.name}, {"drained", each.drained}};
  };
  const auto user = [](const load& each) {
    return json{{"device", each.device}, {"uid", each.uid}, {"grant", text_or_null(each.grant)}, {"name", each.name}};
  };
  const auto process = [](const load& each) {
    return json{{"device", each.device}, {"uid", each.uid},   {"grant", text_or_null(each.grant)},
                {"pid", each.pid},       {"name", each.name}, {"label", each.label}};
  };
  return document({{"seconds", passed.seconds},
                   {"devices", list(passed.devices, device)},
                   {"users", list(passed.users, user)},
                   {"processes", list(passed.processes, process)}});
}

std::string as_tables(const interval& passed) {
  using cells = std::vector<std::string>;
  const auto row = [](cells first, const cells& figures, const cells& last) {
    for (const cells* more : {&figures, &last}) first.insert(first.end(), more->begin(), more->end());
    return first;
  };
  const cells headings{"BUSY", "BUILDING", "LAUNCHES/S", "WAIT", "UP/S", "DOWN/S", "MEMORY"};
  const auto figures = [&](const load& each) {
    const auto bytes = [&](std::uint64_t count) {
      return common::size_text(static_cast<std::uint64_t>(passed.rate(count)));
    };
    return cells{fmt::format("{:.1f}%", passed.rate(each.done.device_time_ns()) / 1e7),
                 fmt::format("{:.1f}%", passed.rate(each.done.build_time_ns()) / 1e7),
                 fmt::format("{:.0f}", passed.rate(each.done.launches())),
                 each.done.launches() == 0 ? "" : duration_text(mean_wait_ns(each.done)),
                 bytes(each.done.uploaded_bytes()),
                 bytes(each.done.downloaded_bytes()),
                 common::size_text(each.buffer_bytes)};
  };
  table devices{row({"DEVICE"}, headings, {"SESSIONS", "NAME"})};
  for (const load& each : passed.devices) {
    devices.add(row({to_string(each.device)}, figures(each),
                    {to_string(each.sessions), each.name + (each.drained ? " (drained)" : "")}));
  }
  table users{row({"USER", "DEVICE"}, headings, {"SESSIONS"})};
  for (const load& each : passed.users)
    users.add(row({each.name, to_string(each.device)}, figures(each), {to_string(each.sessions)}));
  table processes{row({"PID", "USER", "DEVICE"}, headings, {"LABEL", "NAME"})};
  for (const load& each : passed.processes) {
    processes.add(row({to_string(each.pid), owner_text(each.uid, each.grant), to_string(each.device)}, figures(each),
                      {each.label, each.name}));
  }
  return devices.text() + (users.has_rows() ? '\n' + users.text() : "") + '\n' +
         (processes.has_rows() ? processes.text() : "No sessions.\n");
}

/// Replaces what the terminal shows, with as many lines as fit.
std::string as_screen(const std::string& text) {
  winsize size{};
  ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
  std::string screen = "\x1b[H\x1b[2J";
  std::istringstream lines{text};
  std::string line;
  for (int row = 1; row != size.ws_row && std::getline(lines, line); ++row)
    screen += size.ws_col == 0 ? line + '\n' : fmt::format("{:.{}}\n", line, size.ws_col - 1);
  return screen;
}

/// A daemon, and its latest status.
struct subject {
  admin daemon;
  v1::Status latest;
};

common::result<subject> find_subject() {
  return admin::connect().and_then([](const admin& daemon) {
    return daemon.call(with_accounts()).map([&](const v1::Status& status) { return subject{daemon, status}; });
  });
}

/// A terminal shows that it waits, and so may wait for ever.
common::result<subject> find_successor(bool is_live) {
  constexpr std::chrono::seconds restart_time{30};
  constexpr std::chrono::milliseconds retry_interval{200};
  for (const auto deadline = common::clock::now() + restart_time;; std::this_thread::sleep_for(retry_interval)) {
    auto found = find_subject();
    if (found || found.error().code != common::error_code::daemon_unavailable) return found;
    if (!is_live && common::clock::now() > deadline) return found;
    const auto printed = print(is_live ? as_screen("Waiting for the daemon.\n" + found.error().message) : "");
    if (!printed) return common::pass_on(printed);
  }
}

}  // namespace

common::result<> show_top(const top_options& chosen, style form) {
  const bool is_live = form == style::tables && !chosen.count && ::isatty(STDOUT_FILENO) != 0;
  auto watched = find_subject();
  for (unsigned shown = 0; watched && (is_live || shown < chosen.count.value_or(1));) {
    std::this_thread::sleep_for(std::chrono::duration<double>{chosen.seconds});
    auto after = watched->daemon.call(with_accounts());
    if (!after) {
      // Two daemons' figures cannot be compared, so the interval starts again.
      watched = find_successor(is_live);
      continue;
    }
    const interval passed = between(watched->latest, *after);
    const std::string text = form == style::json ? as_json(passed)
                             : is_live           ? as_screen(as_tables(passed))
                                                 : (shown == 0 ? "" : "\n") + as_tables(passed);
    if (auto printed = print(text); !printed) return printed;
    watched->latest = std::move(*after);
    ++shown;
  }
  return watched.map([](const subject&) {});
}

}  // namespace clmux::ctl
