#include <algorithm>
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

}  // namespace

int main(int argc, char** argv) {
  std::optional<std::string> config_file;
  bool json = false;

  CLI::App app{"Inspects a clmux daemon, or runs a command with one of its own.", "clmuxctl"};
  app.set_version_flag("--version", "clmuxctl " CLMUX_VERSION);
  app.require_subcommand(0, 1);
  auto* run = app.add_subcommand("run", "Run a command with a private daemon: run [--config FILE] -- COMMAND...");
  run->allow_extras();
  run->add_option_function<std::string>(
         "--config", [&](const std::string& file) { config_file = file; }, "The daemon's configuration")
      ->type_name("FILE");
  auto* devices = app.add_subcommand("devices", "List the daemon's devices");
  auto* status = app.add_subcommand("status", "List the daemon's workers and sessions");
  for (auto* each : {devices, status}) each->add_flag("--json", json, "Print JSON");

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
  } else {
    return complain("choose run, devices or status: see `clmuxctl --help`");
  }
  return outcome ? *outcome : complain(outcome.error().message);
}
