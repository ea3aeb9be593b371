#pragma once

#include <csignal>

#include <nlohmann/json_fwd.hpp>

#include "tests/support/process.hpp"

namespace clmux::test {

/// The library that the ICD loader opens.
std::string icd_library();

/// As `$CLMUX_TEST_BACKEND`, it gives daemons the worker of tests/integration/moves/fake_cuda.hpp, with its own memory.
inline constexpr const char* fake_cuda_backend = "fake-cuda";

/// A real clmuxd in a directory of its own, serving from the end of the constructor until the destructor.
/// Sources that read its status include <nlohmann/json.hpp>.
class daemon {
 public:
  /// `config` is the text of a configuration file. Its workers inherit `changes`.
  /// `$CLMUX_TEST_BACKEND`, if it is set, becomes every device's `backend`.
  explicit daemon(const std::string& config = {}, environment changes = {},
                  const std::string& program = product_path("clmuxd"), const std::vector<std::string>& options = {});
  ~daemon();

  /// What `$CLMUX_DIR` must be for its clients.
  [[nodiscard]] std::string dir() const { return m_directory.path(); }
  /// Where it makes its workers' scratch directories.
  [[nodiscard]] std::string temporary_dir() const { return m_directory.path() / "tmp"; }
  [[nodiscard]] pid_t pid() const { return m_process.value().pid(); }
  /// What it and its workers have logged since `start`.
  [[nodiscard]] std::string log() const { return m_process.value().errors(); }

  /// `changes`, and `$CLMUX_DIR` set to this daemon's.
  [[nodiscard]] environment client_environment(environment changes = {}) const;

  /// The same, for an OpenCL program that sees only clmux's platforms.
  [[nodiscard]] environment opencl_environment(environment changes = {}) const;

  /// Replaces the text of the configuration file that it was started with.
  void configure(const std::string& config) const;

  /// The output of `clmuxctl status --json`.
  [[nodiscard]] nlohmann::json status() const;
  /// The first status that satisfies `condition`. Throws, with the last one and the log, if none does in time.
  nlohmann::json await_status(const std::function<bool(const nlohmann::json&)>& condition,
                              duration limit = patience) const;

  /// Signals it and returns its exit status.
  int stop(int signal = SIGTERM);
  /// After `stop`, starts another in the same directory.
  void start();

 private:
  temporary_directory m_directory;
  std::vector<std::string> m_arguments;
  environment m_changes;
  std::optional<process> m_process;
};

}  // namespace clmux::test
