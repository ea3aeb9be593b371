#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <map>

#include <CLI/CLI.hpp>

#include "client/ctl/actions.hpp"
#include "client/ctl/compare.hpp"
#include "client/ctl/inspect/doctor.hpp"
#include "client/ctl/inspect/top.hpp"
#include "client/ctl/process/private_daemon.hpp"
#include "client/ctl/profile/profile.hpp"
#include "client/ctl/profile/trace_file.hpp"
#include "common/base/text.hpp"

namespace clmux::ctl {
namespace {

using common::result;
using words = std::vector<std::string>;

int complain(const std::string& message) {
  fmt::print(stderr, "clmuxctl: {}\n", message);
  return EXIT_FAILURE;
}

template <typename Value>
CLI::Option* add_optional(CLI::App& command, const char* name, std::optional<Value>& value, const char* type,
                          const char* help) {
  return command
      .add_option_function<Value>(
          name, [&value](const Value& typed) { value = typed; }, help)
      ->type_name(type);
}

CLI::Validator seconds_from(double least) {
  static constexpr double most = 1e6;
  const auto check = [least](const std::string& typed) {
    const double seconds = std::strtod(typed.c_str(), nullptr);
    return seconds >= least && seconds <= most ? "" : fmt::format("give seconds, from {} to {}", least, most);
  };
  return {check, ""};
}

/// The subcommands, their options, and what each does.
class command_line {
 public:
  /// `command` is what follows `--`.
  explicit command_line(words command) : m_command{std::move(command)} {
    m_app.set_version_flag("--version", "clmuxctl " CLMUX_VERSION);
    m_app.require_subcommand(0, 1);
    add_runners();
    add_listings();
    add_controls();
    add_grants();
    m_app.footer("CLMUX_DIR names the daemon's directory, if it is not the user's or the system's.");
  }

  int run(int count, char** arguments) {
    try {
      m_app.parse(count, arguments);
    } catch (const CLI::Success& request) {
      return m_app.exit(request);
    } catch (const CLI::ParseError& mistake) {
      return complain(common::printable(mistake.what()) + ": see `clmuxctl --help`");
    }
    const CLI::App* chosen = m_app.get_subcommands().empty() ? nullptr : m_app.get_subcommands().front();
    const bool takes_command = chosen != nullptr && chosen->get_allow_extras();
    const bool lacks_command = takes_command && m_command.empty() && chosen->get_name() != "trace";
    if (takes_command ? lacks_command || !chosen->remaining().empty() : !m_command.empty()) {
      return complain(fmt::format("to run a command, write `clmuxctl {} [OPTION...] -- COMMAND...`",
                                  takes_command ? chosen->get_name() : "run"));
    }
    if (chosen == nullptr)
      return complain("choose what to do, such as run, status, top or doctor: see `clmuxctl --help`");
    const result<ending> outcome = m_actions.at(chosen)();
    if (outcome) end_as(*outcome);
    return complain(outcome.error().message);
  }

 private:
  /// `action` returns a `result<>`, or a `result<ending>`.
  template <typename Action>
  CLI::App& add(const char* name, const char* help, Action action) {
    CLI::App* added = m_app.add_subcommand(name, help);
    if constexpr (std::is_same_v<decltype(action()), result<>>) {
      m_actions.emplace(added, [action] { return action().map([] { return ending{}; }); });
    } else {
      m_actions.emplace(added, action);
    }
    return *added;
  }

  template <typename Action>
  CLI::App& add_listing(const char* name, const char* help, Action action) {
    CLI::App& added = add(name, help, action);
    added.add_flag_callback(
        "--json", [this] { m_style = style::json; }, "Print JSON");
    return added;
  }

  void add_target(CLI::App& command) {
    auto* pid = add_optional(command, "--pid", m_target.pid, "PID", "A client's process id");
    auto* session = add_optional(command, "--session", m_target.session, "ID", "A session's id")->excludes(pid);
    add_optional(command, "--user", m_target.user, "USER", "A user's name or uid")->excludes(pid, session);
  }

  void add_runners() {
    CLI::App& runner = add(
        "run", "Run a command with a private daemon, or an OpenCL program through clmux: run [--opencl] -- COMMAND...",
        [this] {
          return run_command({m_command, m_file, m_plan.opencl});
        });
    add_optional(runner, "--config", m_file, "FILE", "The daemon's configuration");

    CLI::App& profiler =
        add_listing("profile", "Run a command, and show where its time went: profile -- COMMAND...",
                    [this] { return profile(m_command, m_plan.opencl, m_file.value_or("-"), m_style); });
    add_optional(profiler, "-o,--output", m_file, "FILE",
                 "Write the report to this file, not after the command's own output");

    CLI::App& tracer = add_listing("trace", "Record a timeline for Perfetto: trace [-- COMMAND...]", [this] {
      m_plan.command = m_command;
      return trace(m_plan, m_file.value_or("clmux-trace.json"), m_style);
    });
    add_optional(tracer, "-o,--output", m_file, "FILE", "Write the trace to this file, not to clmux-trace.json");
    add_optional(tracer, "--seconds", m_plan.seconds, "N", "Stop after this long")->check(seconds_from(0.01));
    tracer.add_flag("--profiled", m_plan.profiled, "Have the driver time every kernel, which can slow launches");
    for (CLI::App* each : {&runner, &profiler, &tracer}) {
      each->add_flag(
          "--opencl", m_plan.opencl,
          "The command is an OpenCL program: give it clmux's platforms alone, from the daemon that is there, if any");
      each->allow_extras();
    }

    CLI::App& comparer = add_listing(
        "compare", "Time copies of an OpenCL program, directly and through clmux: compare [-n N] -- COMMAND...",
        [this] { return compare(m_command, m_comparison, m_style); });
    comparer.add_option("-n,--copies", m_comparison.copies, "How many run at once; 8 by default")
        ->type_name("N")
        ->check(CLI::Range(1, 1024).description(""));
    comparer.add_flag_callback(
        "--no-warm-up", [this] { m_comparison.warms_up = false; },
        "Do not run one copy first each way, untimed, to fill the caches");
    comparer.allow_extras();
  }

  void add_listings() {
    add_listing("devices", "List the daemon's devices", [this] { return show_devices(m_style); });
    add_listing("status", "List the daemon's workers and sessions", [this] { return show_status(m_style); });
    add_listing("accounts", "List what each user and label has used", [this] { return show_accounts(m_style); });
    add_listing("doctor", "Check the node, and say how to cure what is wrong", [this] { return run_doctor(m_style); });

    CLI::App& top =
        add_listing("top", "Watch devices, users and processes", [this] { return show_top(m_top, m_style); });
    top.add_option("--interval", m_top.seconds, "Seconds between updates; 1 by default")
        ->type_name("N")
        ->check(seconds_from(0.05));
    add_optional(top, "--count", m_top.count, "N", "Stop after this many; by default 1, or never on a terminal")
        ->check(CLI::Range(1, 1'000'000'000).description(""));

    CLI::App& why = add_listing("why", "Say what a process's commands are waiting for",
                                [this] { return explain(m_target, m_file, m_style); });
    auto* pid =
        add_optional(why, "pid", m_target.pid, "PID", "A client's process id, or that of a wrapper which started it");
    add_optional(why, "--session", m_target.session, "ID", "A session's id, instead of a process id")->excludes(pid);
    add_optional(why, "--dot", m_file, "FILE", "Write the pending graph for Graphviz; - is the standard output");
  }

  void add_controls() {
    CLI::App& limit = add_listing("limit", "Show or change the limits of the node, a user, a process or a session",
                                  [this] { return change_limits(m_target, m_settings, m_style); });
    limit.add_option("changes", m_settings, "Such as weight=3 or kernel_time=60s; `default` undoes a change")
        ->type_name("KEY=VALUE");
    add_target(limit);

    CLI::App& end = add("end", "End sessions for good", [this] { return end_sessions(m_target, m_label); });
    add_target(end);
    add_optional(end, "--label", m_label, "LABEL", "End the sessions with this label, such as a batch job's id");

    CLI::App& drainer = add("drain", "Close a device to new sessions", [this] { return drain(m_drain); });
    drainer.add_flag("--evict", m_drain.evict, "Also take its sessions off it now; they wait up to 60 s for resume");
    drainer.add_flag("--wait", m_drain.wait, "Return only when no worker has it open");
    CLI::App& resumer = add("resume", "Open a drained device again", [this] { return resume(m_drain.devices); });
    for (CLI::App* each : {&drainer, &resumer})
      each->add_option("device", m_drain.devices, "An index, a type, a UUID, a PCI address or part of a name")
          ->type_name("DEVICE")
          ->required();

    add("reload", "Have the daemon read its configuration again", [] { return reload(); });
    CLI::App& check =
        add("check", "Check a configuration file", [this] { return check_configuration(m_file.value()); });
    add_optional(check, "file", m_file, "FILE", "A TOML file")->required();
  }

  void add_grants() {
    CLI::App& maker = add_listing("grant", "Make a socket directory for a container, and print its path",
                                  [this] { return make_grant(m_grant, m_settings, m_style); });
    CLI::App& ender = add("revoke", "End a grant and its sessions", [this] { return end_grant(m_grant.name); });
    for (CLI::App* each : {&maker, &ender})
      each->add_option("name", m_grant.name, "What status and the accounts call it")->type_name("NAME")->required();
    maker.add_option("limits", m_settings, "Such as user_memory=4GiB or weight=2")->type_name("KEY=VALUE");
    maker.add_option("--device", m_grant.device, "An index, a type, a UUID, a PCI address or part of a name")
        ->type_name("DEVICE");
    maker.add_option("--domain", m_grant.domain, "Share a context with the other grants of this domain")
        ->type_name("DOMAIN");
  }

  CLI::App m_app{"Inspects and controls a clmux daemon, or runs a command with one of its own.", "clmuxctl"};
  std::map<const CLI::App*, std::function<result<ending>()>> m_actions;

  words m_command;
  style m_style = style::tables;
  std::optional<std::string> m_file;
  std::optional<std::string> m_label;
  target_options m_target;
  words m_settings;
  top_options m_top;
  drain_options m_drain;
  grant_options m_grant;
  recording_plan m_plan;
  comparison_plan m_comparison;
};

}  // namespace
}  // namespace clmux::ctl

int main(int argc, char** argv) {
  // No socket may take the number of a closed standard stream. A command still finds it closed.
  for (int number = 0; number <= STDERR_FILENO; ++number) {
    if (::fcntl(number, F_GETFD) < 0) ::open("/dev/null", O_RDWR | O_CLOEXEC);
  }
  // The words after `--` are kept from the parser, which would interpret some of them.
  char** const end = argv + argc;
  char** const separator = std::find(argv, end, std::string_view{"--"});
  return clmux::ctl::command_line{{separator == end ? end : separator + 1, end}}.run(static_cast<int>(separator - argv),
                                                                                     argv);
}
