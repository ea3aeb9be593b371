#include "tests/support/daemon.hpp"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <iostream>

#include <nlohmann/json.hpp>

#include "tests/integration/moves/fake_cuda.hpp"
#include "tests/support/board/contract.hpp"
#include "tests/support/installation.hpp"

namespace clmux::test {
namespace {

/// A simulated board's files stand for a real one's device node, which a worker may write.
std::string with_board_access(const std::string& config, const environment& changes) {
  const auto directory = changes.find(board::directory_variable);
  if (directory == changes.end() || !directory->second) return config;
  return config + "\n[confinement]\nwrite_paths = ['''" + *directory->second + "''']\n";
}

std::string forced_backend() {
  const char* backend = std::getenv("CLMUX_TEST_BACKEND");
  return backend != nullptr ? backend : "";
}

/// So that the same tests can be run on each back end. The last rule wins.
std::string with_forced_backend(const std::string& config) {
  const std::string backend = forced_backend();
  if (backend.empty() || backend == fake_cuda_backend) return config;
  return config + "\n[[device]]\nbackend = '" + backend + "'\n";
}

std::string with_forced_worker(const std::string& program) {
  if (forced_backend() != fake_cuda_backend || program != product_path("clmuxd")) return program;
  static const installation copy;
  static const std::string faked = [] {
    copy.replace_worker(std::string{fake_cuda::memory_variable} + "=1 exec '" + test_path("fake_cuda_worker") + "'");
    return copy.clmuxd();
  }();
  return faked;
}

}  // namespace

std::string icd_library() { return test_path(CLMUX_TESTS_TO_LIBRARIES "/libclmux-icd.so"); }

daemon::daemon(const std::string& config, environment changes, const std::string& program,
               const std::vector<std::string>& options)
    : m_arguments{with_forced_worker(program), "--dir", dir()}, m_changes{std::move(changes)} {
  m_arguments.insert(m_arguments.end(), options.begin(), options.end());
  if (const std::string text = with_forced_backend(with_board_access(config, m_changes)); !text.empty())
    m_arguments.insert(m_arguments.end(), {"--config", m_directory.write("clmux.toml", text)});
  // So that even a daemon that a test kills leaves no files.
  std::filesystem::create_directory(temporary_dir());
  m_changes.try_emplace("TMPDIR", temporary_dir());
  start();
}

daemon::~daemon() {
  try {
    // A test may have left it stopped.
    m_process.value().signal(SIGCONT);
    stop();
  } catch (const std::exception& failure) {
    std::cerr << failure.what() << '\n';
  }
}

environment daemon::client_environment(environment changes) const {
  changes["CLMUX_DIR"] = dir();
  return changes;
}

environment daemon::opencl_environment(environment changes) const {
  changes["OCL_ICD_VENDORS"] = changes["OCL_ICD_FILENAMES"] = icd_library();
  return client_environment(std::move(changes));
}

void daemon::configure(const std::string& config) const {
  static_cast<void>(m_directory.write("clmux.toml", with_forced_backend(config)));
}

nlohmann::json daemon::status() const {
  const outcome answer = run({product_path("clmuxctl"), "status", "--json"}, client_environment());
  if (answer.status != 0) throw std::runtime_error{"clmuxctl status failed: " + answer.errors + "log:\n" + log()};
  return nlohmann::json::parse(answer.output);
}

nlohmann::json daemon::await_status(const std::function<bool(const nlohmann::json&)>& condition, duration limit) const {
  nlohmann::json latest;
  if (!eventually([&] { return condition(latest = status()); }, limit)) {
    throw std::runtime_error{"the daemon's status is still " + latest.dump(2) + "\nlog:\n" + log()};
  }
  return latest;
}

int daemon::stop(int signal) {
  m_process.value().signal(signal);
  return m_process.value().wait();
}

void daemon::start() {
  std::array<int, 2> ready{};
  if (::pipe2(ready.data(), O_CLOEXEC) != 0) throw std::system_error{errno, std::generic_category(), "pipe2"};
  auto arguments = m_arguments;
  arguments.insert(arguments.end(), {"--ready-fd", std::to_string(ready[1])});
  m_process.emplace(std::move(arguments), m_changes, ready[1]);
  ::close(ready[1]);
  pollfd watched{ready[0], POLLIN};
  char byte = 0;
  const bool serving = TEMP_FAILURE_RETRY(::poll(&watched, 1, static_cast<int>(patience.count()))) == 1 &&
                       ::read(ready[0], &byte, 1) == 1;
  ::close(ready[0]);
  if (!serving) throw std::runtime_error{"clmuxd did not start:\n" + log()};
}

}  // namespace clmux::test
