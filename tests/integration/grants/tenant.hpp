#pragma once

#include "tests/integration/watch/watching.hpp"

namespace clmux::test {

/// For a daemon, which would otherwise leave a cache in the home directory for each grant that a test does not revoke.
inline environment with_passing_caches(environment changes = {}) {
  static const temporary_directory caches;
  changes["CACHE_DIRECTORY"] = caches.path();
  return changes;
}

/// A process that uses the daemon behind a directory: see client.cpp.
class tenant {
 public:
  explicit tenant(const std::string& directory, environment changes = {})
      : m_process{{test_path("granted_client")}, (changes["CLMUX_DIR"] = directory, changes)} {}

  void order(const std::string& line) const { m_process.write(line + '\n'); }
  std::string answer() { return m_process.read_line(); }
  std::string ask(const std::string& line) {
    order(line);
    return answer();
  }
  [[nodiscard]] pid_t pid() const { return m_process.pid(); }

 private:
  process m_process;
};

}  // namespace clmux::test
