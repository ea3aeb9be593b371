#pragma once

#include <fstream>

#include <nlohmann/json.hpp>

#include "tests/integration/daemon/checks.hpp"
#include "tests/integration/watch/script.hpp"

namespace clmux::test {

using nlohmann::json;
using texts = std::vector<std::string>;

/// Buffers are copied, on any device.
inline const std::string copying = "[[device]]\nmemory = 'discrete'\n";

inline texts command(const std::string& program, texts arguments) {
  arguments.insert(arguments.begin(), program);
  return arguments;
}

inline outcome ctl(const daemon& server, const texts& arguments, const environment& changes = {}) {
  return run(command(product_path("clmuxctl"), arguments), server.client_environment(changes));
}

inline json ctl_json(const daemon& server, texts arguments) {
  arguments.insert(arguments.begin() + 1, "--json");
  const outcome ended = ctl(server, arguments);
  if (ended.status != 0) throw std::runtime_error{ended.errors + server.log()};
  return json::parse(ended.output);
}

inline std::string client_path() { return test_path("watched_client"); }
inline std::string opencl_client_path() { return test_path("watched_opencl_client"); }

inline process start_client(const daemon& server, const texts& steps, const environment& changes = {}) {
  return process{command(client_path(), steps), server.client_environment(changes)};
}

/// Returns once it has reached its pause.
inline process ready_client(const daemon& server, const texts& steps, const environment& changes = {}) {
  process client = start_client(server, steps, changes);
  EXPECT_EQ(client.read_line(), "ready");
  return client;
}

inline std::string run_client(const daemon& server, const texts& steps, const environment& changes = {}) {
  return run(command(client_path(), steps), server.client_environment(changes)).output;
}

inline void await_no_sessions(const daemon& server) {
  server.await_status([](const json& status) { return status.at("sessions").empty(); });
}

/// The entries of `list` that have this value for `key`.
inline std::vector<json> having(const json& list, const char* key, const json& value) {
  std::vector<json> found;
  for (const json& each : list) {
    if (each.contains(key) && each.at(key) == value) found.push_back(each);
  }
  return found;
}

inline json only(const json& list, const char* key, const json& value) {
  const std::vector<json> found = having(list, key, value);
  if (found.size() != 1) throw std::runtime_error{"not one " + value.dump() + " in " + list.dump().substr(0, 3000)};
  return found.front();
}

inline json read_json(const std::string& path) { return json::parse(std::ifstream{path}); }

/// `script::odd_name`, with its broken byte replaced.
inline const std::string odd_name_in_json = "a \"b\" \\ &amp; \x1b[31m\n\uFFFD";

}  // namespace clmux::test
