#include "tests/stress/site.hpp"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

namespace clmux::test::stress {
namespace {

constexpr const char* configuration = R"(
[[device]]
match = "1"
memory = "discrete"
)";

/// An endless kernel must leave threads for others, even on one core.
// Otherwise PoCL compiles and maps a kernel again for each of the random work-group sizes, which would look like a
// leak.
const environment pocl_settings{
    {"POCL_DEVICES", "pthread pthread"}, {"POCL_MAX_PTHREAD_COUNT", "3"}, {"POCL_WORK_GROUP_SPECIALIZATION", "0"}};

outcome control(const daemon& server, std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), product_path("clmuxctl"));
  return run(std::move(arguments), server.client_environment({{"CLMUX_DEVICE", std::nullopt}}));
}

std::string answer(const daemon& server, const std::vector<std::string>& arguments) {
  const outcome result = control(server, arguments);
  if (result.status != 0) throw std::runtime_error{"`clmuxctl " + arguments.front() + "` failed: " + result.errors};
  return result.output;
}

}  // namespace

site::site(const std::string& more) : server{configuration + more, pocl_settings} {}

std::vector<std::string> site::devices() const {
  const auto list = nlohmann::json::parse(answer(server, {"devices", "--json"}));
  std::vector<std::string> names;
  for (const auto& device : list.at("devices")) {
    names.push_back(device.at("name").get<std::string>() + (device.at("in_place") ? ", in place" : ", discrete"));
  }
  return names;
}

std::vector<worker_status> site::workers() const {
  const nlohmann::json status = server.status();
  std::vector<worker_status> found;
  for (const auto& worker : status.at("workers")) {
    counts held{{"sessions", 0}};
    for (const char* name : {"native_queues", "buffers", "events", "segments", "cached_programs", "pooled_bytes"}) {
      held[name] = worker.at(name);
    }
    for (const auto& session : status.at("sessions"))
      held["sessions"] += session.at("worker_pid") == worker.at("pid") ? 1 : 0;
    found.push_back({worker.at("pid"), worker.at("device"), worker.at("label"), worker.at("responding"), held});
  }
  return found;
}

pid_t site::worker_for(const std::string& label, std::size_t device) const {
  for (const worker_status& worker : workers()) {
    if (worker.label == label && worker.device == device) return worker.pid;
  }
  return 0;
}

void site::await_spare() const {
  server.await_status([](const nlohmann::json& status) {
    const nlohmann::json& spares = status.at("spare_workers");
    return !spares.empty() && spares.at(0).at("responding");
  });
}

void site::limit(pid_t client, const std::string& setting) const {
  answer(server, {"limit", "--pid", std::to_string(client), setting});
}

void site::limit(const std::string& setting) const { answer(server, {"limit", setting}); }

void site::end_label(const std::string& label) const { answer(server, {"end", "--label", label}); }

process site::start_client(std::vector<std::string> arguments, const std::string& label,
                           const environment& changes) const {
  arguments.insert(arguments.begin(), test_path("stress-client"));
  environment variables = server.opencl_environment(changes);
  variables["CLMUX_DOMAIN"] = label;
  variables["CLMUX_DEVICE"] = std::nullopt;
  return process{std::move(arguments), variables};
}

process site::start_puppet(const std::string& label, std::size_t device) const {
  return start_client({"puppet", std::to_string(device)}, label);
}

process site::start_directly(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), test_path("stress-client"));
  return process{std::move(arguments), pocl_settings};
}

void site::check_log() const {
  const std::string log = server.log();
  for (const char* sign : {"SIGSEGV", "SIGABRT", "SIGBUS", "SIGILL", "SIGFPE", "Sanitizer"}) {
    if (log.find(sign) != std::string::npos) throw std::runtime_error{fmt::format("the daemon's log has {}", sign)};
  }
}

void site::dump() const {
  constexpr std::size_t most = 8000;
  const std::string log = server.log();
  fmt::print(stderr, "--- the log of daemon {} ends:\n{}", server.pid(),
             log.substr(log.size() - std::min(log.size(), most)));
  try {
    const outcome status = control(server, {"status"});
    fmt::print(stderr, "--- its status:\n{}{}", status.output, status.errors);
  } catch (const std::exception& failure) {
    fmt::print(stderr, "--- {}\n", failure.what());
  }
}

std::string expect(process& client, const std::string& word) {
  const std::string line = client.read_line();
  if (line.starts_with(word)) return line.substr(word.size());
  throw std::runtime_error{fmt::format("client {} said '{}', not '{}'\n{}", client.pid(), line, word, client.errors())};
}

void dismiss(process& client) {
  client.close_input();
  if (const int status = client.wait(); status != 0) {
    throw std::runtime_error{fmt::format("client {} exited with status {}\n{}", client.pid(), status, client.errors())};
  }
}

}  // namespace clmux::test::stress
