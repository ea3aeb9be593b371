#include "tests/bench/gauges.hpp"

#include <algorithm>
#include <ctime>
#include <sstream>

#include <nlohmann/json.hpp>

namespace clmux::bench {
namespace {

/// A worker's child starts them.
bool has_compilers(const test::daemon& server) {
  const nlohmann::json status = server.status();
  return std::ranges::any_of(status.at("workers"), [](const nlohmann::json& worker) {
    return std::ranges::any_of(test::children_of(worker.at("pid")),
                               [](pid_t child) { return !test::children_of(child).empty(); });
  });
}

}  // namespace

std::vector<pid_t> processes_of(const test::daemon& server) {
  std::vector processes{server.pid()};
  const nlohmann::json status = server.status();
  for (const nlohmann::json& worker : status.at("workers")) processes.push_back(worker.at("pid"));
  return processes;
}

double cpu_seconds_of(const std::vector<pid_t>& processes) {
  double seconds = 0;
  for (const pid_t process : processes) {
    clockid_t clock{};
    timespec time{};
    if (::clock_getcpuclockid(process, &clock) != 0 || ::clock_gettime(clock, &time) != 0)
      throw std::runtime_error{"a process of the daemon has gone"};
    seconds += static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
  }
  return seconds;
}

double moved_mib(const test::daemon& server) {
  double bytes = 0;
  const nlohmann::json status = server.status();
  for (const nlohmann::json& session : status.at("sessions"))
    bytes += session.at("uploaded_bytes").get<double>() + session.at("downloaded_bytes").get<double>();
  return bytes / (1 << 20);
}

std::optional<double> used_device_mib(const test::daemon& server, const std::string& device_name) {
  if (!device_name.starts_with("NVIDIA")) return std::nullopt;
  if (!test::eventually([&] { return !has_compilers(server); })) throw std::runtime_error{"a compiler has not ended"};
  std::istringstream lines{
      test::run({"nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"}).output};
  std::optional<double> total;
  for (double used = 0; lines >> used;) total = total.value_or(0) + used;
  return total;
}

double while_traced(const test::daemon& server, const std::function<double()>& measure) {
  const test::temporary_directory files;
  test::process tracer{{test::product_path("clmuxctl"), "trace", "--json", "-o", files.path() / "trace.json"},
                       server.client_environment()};
  if (!test::eventually([&] { return !tracer.errors().empty(); })) throw std::runtime_error{"no trace began"};
  const double value = measure();
  tracer.signal(SIGINT);
  if (tracer.wait() != 0) throw std::runtime_error{tracer.errors()};
  const auto summary = nlohmann::json::parse(tracer.output());
  if (summary.at("commands") == 0 || summary.at("dropped") != 0)
    throw std::runtime_error{"the trace has gaps: " + tracer.output()};
  return value;
}

}  // namespace clmux::bench
