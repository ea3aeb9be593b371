#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstdlib>

#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>
#include <CLI/CLI.hpp>

#include "common/text.hpp"
#include "server/supervisor/socket_directory.hpp"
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

void start_log(const std::string& level) {
  spdlog::set_default_logger(spdlog::stderr_logger_mt("clmuxd"));
  spdlog::set_level(spdlog::level::from_str(level));
  ::setenv("SPDLOG_LEVEL", level.c_str(), 1);  // For the workers.
}

}  // namespace

int main(int argc, char** argv) {
  std::string config_file;
  std::string directory = supervisor::default_directory();
  std::string log_level = "info";
  bool system = false;
  int ready = -1;

  CLI::App app{"Shares this node's OpenCL devices among its processes.", "clmuxd"};
  app.set_version_flag("--version", "clmuxd " CLMUX_VERSION);
  const auto* configured =
      app.add_option("--config", config_file, "A TOML configuration; none is needed")->type_name("FILE");
  app.add_option("--dir", directory, "Where the sockets go")->type_name("DIR")->capture_default_str();
  app.add_option("--log-level", log_level, "The least severe messages to log")
      ->type_name("LEVEL")
      ->transform(CLI::IsMember({"debug", "info", "warn", "error", "off"}, CLI::ignore_case))
      ->capture_default_str();
  app.add_flag("--system", system, "Run as the node's service, whose own user is no administrator");
  app.add_option("--ready-fd", ready)->group("");
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& mistake) {
    return complain(common::printable(mistake.what()) + ": see `clmuxd --help`");
  }

  prepare_descriptors();
  start_log(log_level);
  auto config = *configured ? supervisor::read_configuration(config_file) : supervisor::configuration{};
  const auto outcome = config.and_then([&](supervisor::configuration& settings) {
    settings.access.owner_administers = !system;
    return supervisor::run(settings, directory, common::descriptor{ready});
  });
  return outcome ? EXIT_SUCCESS : complain(outcome.error().message);
}
