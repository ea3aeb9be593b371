#include <pwd.h>

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <cstdlib>

#include <CLI/CLI.hpp>

#include "client/ctl/admin.hpp"
#include "client/ctl/private_daemon.hpp"
#include "client/ctl/reports.hpp"
#include "client/session/handshake.hpp"
#include "common/text.hpp"

namespace {

using namespace clmux;
using common::error_code;
using common::result;

int complain(const std::string& message) {
  fmt::print(stderr, "clmuxctl: {}\n", message);
  return EXIT_FAILURE;
}

template <typename Message>
result<int> print(const Message& message, bool json) {
  const std::string text = json ? ctl::as_json(message) : ctl::as_tables(message);
  if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0) {
    return common::fail_system("cannot write the output");
  }
  return EXIT_SUCCESS;
}

result<int> show_devices(bool json) {
  const auto list = detail::list_devices();
  if (!list) return common::pass_on(list);
  if (json || !list->devices().empty()) return print(*list, json);
  return common::fail(error_code::runtime,
                      "the daemon found no OpenCL device: install a driver, such as pocl-opencl-icd, and restart it");
}

result<int> show_status(bool json) {
  return ctl::fetch_status().and_then([&](const v1::Status& status) { return print(status, json); });
}

/// The options that name a target, as they were typed. At most one is set.
struct target_options {
  std::optional<std::string> pid;
  std::optional<std::string> session;
  std::optional<std::string> user;
};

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
    parsed = parse_number<uid_t>(*typed.user, "a user's name or uid").map([&](auto uid) { target.set_uid(uid); });
  }
  return parsed.map([&] { return target; });
}

result<int> change_limits(const v1::Target& target, const std::vector<std::string>& settings, bool json) {
  v1::ChangeLimitsRequest request;
  *request.mutable_target() = target;
  for (const std::string& setting : settings) {
    const std::size_t equals = setting.find('=');
    if (equals == std::string::npos) {
      return common::fail(error_code::invalid,
                          "`{}` is not KEY=VALUE: write each with no spaces, as in `session_memory=4GiB`",
                          common::printable(setting));
    }
    v1::LimitText& change = *request.add_changes();
    change.set_key(setting.substr(0, equals));
    change.set_value(setting.substr(equals + 1));
  }
  return ctl::change_limits(request).and_then([&](const v1::ChangeLimitsReply& limits) {
    return json || settings.empty() ? print(limits, json) : EXIT_SUCCESS;
  });
}

result<int> end_sessions(const v1::Target& target) {
  if (target.target_case() == v1::Target::TARGET_NOT_SET) {
    return common::fail(error_code::invalid, "say what to end, with --pid or --session: see `clmuxctl status`");
  }
  return ctl::end_sessions(target).map([] { return EXIT_SUCCESS; });
}

CLI::Option* add_text_option(CLI::App& command, const char* name, std::optional<std::string>& text, const char* type,
                             const char* help) {
  return command
      .add_option_function<std::string>(
          name, [&text](const std::string& typed) { text = typed; }, help)
      ->type_name(type);
}

}  // namespace

int main(int argc, char** argv) {
  std::optional<std::string> config_file;
  target_options target;
  std::vector<std::string> settings;
  bool json = false;

  CLI::App app{"Inspects and controls a clmux daemon, or runs a command with one of its own.", "clmuxctl"};
  app.set_version_flag("--version", "clmuxctl " CLMUX_VERSION);
  app.require_subcommand(0, 1);
  auto* run = app.add_subcommand("run", "Run a command with a private daemon: run [--config FILE] -- COMMAND...");
  run->allow_extras();
  add_text_option(*run, "--config", config_file, "FILE", "The daemon's configuration");
  auto* devices = app.add_subcommand("devices", "List the daemon's devices");
  auto* status = app.add_subcommand("status", "List the daemon's workers and sessions");
  auto* limit = app.add_subcommand("limit", "Show or change the limits of the node, a user, a process or a session");
  limit->add_option("changes", settings, "Such as weight=3 or kernel_time=60s; `default` undoes a change")
      ->type_name("KEY=VALUE");
  auto* user = add_text_option(*limit, "--user", target.user, "USER", "A user's name or uid");
  auto* end_command = app.add_subcommand("end", "End a process's sessions, or one session");
  for (auto* each : {limit, end_command}) {
    auto* pid = add_text_option(*each, "--pid", target.pid, "PID", "A client's process id");
    auto* session = add_text_option(*each, "--session", target.session, "ID", "A session's id")->excludes(pid);
    if (each == limit) user->excludes(pid, session);
  }
  for (auto* each : {devices, status, limit}) each->add_flag("--json", json, "Print JSON");

  // The command's words go around the parser, which would interpret some of them.
  char** const end = argv + argc;
  char** const separator = std::find(argv, end, std::string_view{"--"});
  const std::vector<std::string> command{separator == end ? end : separator + 1, end};
  try {
    app.parse(static_cast<int>(separator - argv), argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& mistake) {
    return complain(common::printable(mistake.what()) + ": see `clmuxctl --help`");
  }

  result<int> outcome;
  if (*run && !command.empty() && run->remaining().empty()) {
    outcome = ctl::run_with_private_daemon(config_file, command);
  } else if (*run || !command.empty()) {
    return complain("to run a command, write `clmuxctl run [--config FILE] -- COMMAND...`");
  } else if (*devices) {
    outcome = show_devices(json);
  } else if (*status) {
    outcome = show_status(json);
  } else if (*limit) {
    outcome =
        parse_target(target).and_then([&](const v1::Target& chosen) { return change_limits(chosen, settings, json); });
  } else if (*end_command) {
    outcome = parse_target(target).and_then(end_sessions);
  } else {
    return complain("choose run, devices, status, limit or end: see `clmuxctl --help`");
  }
  return outcome ? *outcome : complain(outcome.error().message);
}
