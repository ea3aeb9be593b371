#include "client/ctl/actions.hpp"

#include <pwd.h>
#include <unistd.h>

#include <charconv>
#include <thread>

#include "client/ctl/admin.hpp"
#include "client/ctl/inspect/reports.hpp"
#include "client/ctl/inspect/why.hpp"
#include "client/ctl/process/signal_relay.hpp"
#include "common/base/text.hpp"
#include "common/os/driver_faults.hpp"
#include "common/os/process_state.hpp"
#include "common/os/program_path.hpp"

namespace clmux::ctl {
namespace {

using common::error_code;
using common::pass_on;
using common::result;

template <typename Message>
result<> show(const Message& message, style form) {
  return print(form == style::json ? as_json(message) : as_tables(message));
}

/// Decimal alone: the parser of options would take a leading zero for octal.
template <typename Number>
result<Number> parse_number(const std::string& text, std::string_view expected) {
  Number number = 0;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), number);
  if (parsed.ec == std::errc{} && parsed.ptr == text.data() + text.size()) return number;
  return common::fail(error_code::invalid, "`{}` is not {}: choose one that `clmuxctl status` lists",
                      common::printable(text), expected);
}

result<v1::Target> parse_target(const target_options& typed) {
  v1::Target target;
  result<> parsed;
  if (typed.pid) {
    parsed = parse_number<std::uint32_t>(*typed.pid, "a process id").map([&](auto pid) { target.set_pid(pid); });
  } else if (typed.session) {
    parsed =
        parse_number<std::uint64_t>(*typed.session, "a session's id").map([&](auto id) { target.set_session(id); });
  } else if (const passwd* known = typed.user ? ::getpwnam(typed.user->c_str()) : nullptr) {
    target.set_uid(known->pw_uid);
  } else if (typed.user) {
    parsed = parse_number<uid_t>(*typed.user, "a user's name or uid, or a grant's uid").map([&](auto uid) {
      target.set_uid(uid);
    });
  }
  return parsed.map([&] { return target; });
}

result<> parse_settings(const std::vector<std::string>& settings,
                        google::protobuf::RepeatedPtrField<v1::LimitText>& changes) {
  for (const std::string& setting : settings) {
    const std::size_t equals = setting.find('=');
    if (equals == std::string::npos) {
      return common::fail(error_code::invalid,
                          "`{}` is not KEY=VALUE: write each with no spaces, as in `session_memory=4GiB`",
                          common::printable(setting));
    }
    v1::LimitText& change = *changes.Add();
    change.set_key(setting.substr(0, equals));
    change.set_value(setting.substr(equals + 1));
  }
  return {};
}

bool descends_from(std::uint32_t pid, std::uint32_t ancestor) {
  for (auto at = common::look_up_process(static_cast<pid_t>(pid)); at && at->parent != 0;
       at = common::look_up_process(at->parent)) {
    if (std::cmp_equal(at->parent, ancestor)) return true;
  }
  return false;
}

/// The descendants of a process that have sessions, the oldest session's first.
std::vector<std::uint32_t> clients_below(const admin& daemon, std::uint32_t wrapper) {
  std::vector<std::uint32_t> found;
  const v1::Status status = daemon.call(v1::GetStatusRequest{}).value_or(v1::Status{});
  for (const v1::SessionStatus& each : status.sessions()) {
    if (descends_from(each.pid(), wrapper) && std::ranges::count(found, each.pid()) == 0) found.push_back(each.pid());
  }
  return found;
}

}  // namespace

result<> show_devices(style form) {
  const auto list = ask_for_devices();
  if (!list) return pass_on(list);
  if (form == style::json || !list->devices().empty()) return show(*list, form);
  return common::fail(error_code::runtime, "{}", common::no_device_text);
}

result<> show_status(style form) {
  return call_admin(v1::GetStatusRequest{}).and_then([&](const v1::Status& status) { return show(status, form); });
}

result<> show_accounts(style form) {
  return call_admin(with_accounts()).and_then([&](const v1::Status& status) { return show(status.accounts(), form); });
}

result<> change_limits(const target_options& typed, const std::vector<std::string>& settings, style form) {
  const auto target = parse_target(typed);
  if (!target) return pass_on(target);
  v1::ChangeLimitsRequest request;
  *request.mutable_target() = *target;
  if (auto parsed = parse_settings(settings, *request.mutable_changes()); !parsed) return parsed;
  return call_admin(request).and_then([&](const v1::ChangeLimitsReply& limits) {
    return form == style::json || settings.empty() ? show(limits, form) : result<>{};
  });
}

result<> end_sessions(const target_options& typed, const std::optional<std::string>& label) {
  const auto target = parse_target(typed);
  if (!target) return pass_on(target);
  if (target->target_case() == v1::Target::TARGET_NOT_SET && !label) {
    return common::fail(error_code::invalid,
                        "say what to end, with --pid, --session, --user or --label: see `clmuxctl status`");
  }
  // As from a script whose variable is not set.
  if (label && label->empty())
    return common::fail(error_code::invalid, "the label is empty: give one, or leave it out");
  v1::EndSessionsRequest request;
  *request.mutable_target() = *target;
  if (label) request.set_label(*label);
  return call_admin(request).and_then([](const v1::EndSessionsReply& reply) {
    return print(reply.sessions() == 0 ? "There was no such session.\n" : "");
  });
}

result<> explain(const target_options& typed, const std::optional<std::string>& dot_file, style form) {
  const auto target = parse_target(typed);
  if (!target) return pass_on(target);
  if (target->target_case() == v1::Target::TARGET_NOT_SET)
    return common::fail(error_code::invalid, "say which process, as in `clmuxctl why 4711`: see `clmuxctl status`");
  const auto daemon = admin::connect();
  if (!daemon) return pass_on(daemon);
  v1::ExplainRequest request;
  *request.mutable_target() = *target;
  auto reply = daemon->call(request);
  std::vector<std::uint32_t> others;
  if (!reply && reply.error().code == error_code::invalid && target->has_pid())
    others = clients_below(*daemon, target->pid());
  std::string text;
  if (!others.empty()) {
    text = fmt::format("Process {} has no session itself; processes below it that have: {}.\n\n", target->pid(),
                       others.size());
    request.mutable_target()->set_pid(others.front());
    others.erase(others.begin());
    reply = daemon->call(request);
  }
  if (!reply) return pass_on(reply);
  if (dot_file) {
    auto written =
        output::open(*dot_file).and_then([&](const output& file) { return file.write(as_graphviz(*reply)); });
    if (!written || *dot_file == "-") return written;
  }
  if (form == style::json) return print(as_json(*reply, others));
  result<> printed = print(text + as_tables(*reply));
  for (auto pid = others.begin(); printed && pid != others.end(); ++pid) {
    request.mutable_target()->set_pid(*pid);
    // It may have exited meanwhile.
    if (const auto more = daemon->call(request)) printed = print('\n' + as_tables(*more));
  }
  return printed;
}

result<> drain(const drain_options& chosen) {
  const auto daemon = admin::connect();
  if (!daemon) return pass_on(daemon);
  v1::DrainRequest request;
  request.set_devices(chosen.devices);
  request.set_drained(true);
  request.set_evict(chosen.evict);
  const auto picked = daemon->call(request);
  if (!picked) return pass_on(picked);
  for (bool has_said_so = false;; std::this_thread::sleep_for(std::chrono::milliseconds{100})) {
    const auto status = daemon->call(v1::GetStatusRequest{});
    if (!status) return pass_on(status);
    std::string lines;
    bool is_free = true;
    for (const std::uint32_t index : picked->devices()) {
      const v1::DeviceStatus& device = status->devices(static_cast<int>(index));
      if (!device.drained())
        return common::fail(error_code::runtime, "device {} has been resumed meanwhile: drain it again", index);
      is_free = is_free && device.workers() == 0;
      lines += fmt::format("Device {} is drained; sessions left: {}.\n", index, device.sessions());
    }
    if (!chosen.wait || (is_free && request.evict())) return print(lines);
    if (!is_free && !std::exchange(has_said_so, true) && ::isatty(STDERR_FILENO) != 0)
      fmt::print(stderr, "{}Waiting for its workers to leave.\n", lines);
    if (!is_free) continue;
    // A client that is between two workers must not open it again.
    request.set_evict(true);
    if (const auto closed = daemon->call(request); !closed) return pass_on(closed);
  }
}

result<> resume(const std::string& devices) {
  v1::DrainRequest request;
  request.set_devices(devices);
  return call_admin(request).map([](const v1::DrainReply&) {});
}

result<> make_grant(const grant_options& chosen, const std::vector<std::string>& settings, style form) {
  v1::MakeGrantRequest request;
  request.set_name(chosen.name);
  request.set_device(chosen.device);
  request.set_domain(chosen.domain);
  if (auto parsed = parse_settings(settings, *request.mutable_limits()); !parsed) return parsed;
  return call_admin(request).and_then([&](const v1::MakeGrantReply& reply) {
    return print(form == style::json ? as_json(reply.grant()) : reply.grant().directory() + '\n');
  });
}

result<> end_grant(const std::string& name) {
  v1::EndGrantRequest request;
  request.set_name(name);
  return call_admin(request).map([](const v1::EndGrantReply&) {});
}

result<> reload() {
  return call_admin(v1::ReloadRequest{}).and_then([](const v1::ReloadReply& reply) {
    return print(reply.needs_restart()
                     ? "Reloaded. Restart the daemon for the changes to `[[device]]` or `[confinement]`.\n"
                     : "");
  });
}

result<ending> check_configuration(const std::string& path) {
  const auto signals = signal_inbox::open();
  if (!signals) return pass_on(signals);
  auto checker =
      relayed_command::hold({common::beside_this_program("clmuxd"), "--check", "--config", path}, *signals, [] {});
  if (!checker) return pass_on(checker);
  const ending ended = checker->run();
  if (!ended.is_success()) return ended;
  return print(common::printable(path) + " is valid.\n").map([&] { return ended; });
}

}  // namespace clmux::ctl
