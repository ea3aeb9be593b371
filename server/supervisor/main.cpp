#include <fcntl.h>
#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstdlib>

#include <CLI/CLI.hpp>

#include "common/base/text.hpp"
#include "server/supervisor/accept/socket_directory.hpp"
#include "server/supervisor/log.hpp"
#include "server/supervisor/supervisor.hpp"

namespace {

using namespace clmux;

int complain(const std::string& message) {
  fmt::print(stderr, "clmuxd: {}\n", message);
  return EXIT_FAILURE;
}

void prepare_descriptors() {
  // A socket that took the number of a closed standard stream would receive the log.
  for (int number = 0; number <= STDERR_FILENO; ++number) {
    if (::fcntl(number, F_GETFD) < 0) ::open("/dev/null", O_RDWR);
  }
  // Workers inherit the limit, and need a few descriptors for each client.
  if (rlimit files{}; ::getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    ::setrlimit(RLIMIT_NOFILE, &files);
  }
}

}  // namespace

int main(int argc, char** argv) {
  supervisor::options chosen{.directory = supervisor::default_directory()};
  std::string log_level = "info";
  bool only_checks = false;
  bool is_temporary = false;
  int ready = -1;

  CLI::App app{"Shares this node's OpenCL devices among its processes.", "clmuxd"};
  app.set_version_flag("--version", "clmuxd " CLMUX_VERSION);
  auto* config = app.add_option_function<std::string>(
                        "--config", [&](const std::string& path) { chosen.config_file = path; },
                        "A TOML configuration; none is needed")
                     ->type_name("FILE");
  app.add_flag("--config-optional", chosen.config_is_optional,
               "Use the defaults if the configuration file does not exist")
      ->needs(config);
  app.add_flag("--check", only_checks, "Only check that file")->needs(config);
  app.add_option("--dir", chosen.directory, "Where the sockets go")->type_name("DIR")->capture_default_str();
  app.add_option_function<std::string>(
         "--state-dir", [&](const std::string& path) { chosen.state_directory = path; },
         "Where to keep the accounts, drains and grants from one run to the next")
      ->type_name("DIR");
  app.add_option("--log-level", log_level, "The least severe messages to log")
      ->type_name("LEVEL")
      ->transform(CLI::IsMember({"debug", "info", "warn", "error", "off"}, CLI::ignore_case))
      ->capture_default_str();
  app.add_flag("--system", chosen.system, "Run as the node's service, whose own user is no administrator");
  app.add_option("--ready-fd", ready)->group("");
  app.add_flag("--remove-dir", is_temporary)->group("");
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& mistake) {
    return complain(common::printable(mistake.what()) + ": see `clmuxd --help`");
  }

  // Each further arena takes 64 MiB of addresses, which under `ulimit -v` the threads' stacks would lack.
  ::mallopt(M_ARENA_MAX, 1);
  prepare_descriptors();
  supervisor::start_log(log_level);
  const auto outcome = only_checks ? chosen.read_settings().map([](const supervisor::configuration&) {})
                                   : supervisor::run(chosen, common::descriptor{ready});
  // The `clmuxctl run` that made it may have been killed.
  if (is_temporary) ::rmdir(chosen.directory.c_str());
  return outcome ? EXIT_SUCCESS : complain(outcome.error().message);
}
