#pragma once

#include <filesystem>
#include <fstream>

#include "tests/support/process.hpp"

namespace clmux::test {

/// A copy of clmuxd, whose worker a test can replace.
class installation {
 public:
  installation() {
    namespace fs = std::filesystem;
    // Deep enough for the worker's relative path to stay inside.
    const fs::path programs = m_root.path() / "usr/local/bin";
    m_clmuxd = programs / "clmuxd";
    m_worker = (programs / CLMUX_WORKER_PATH).lexically_normal();
    fs::create_directories(programs);
    fs::create_directories(m_worker.parent_path());
    fs::copy_file(product_path("clmuxd"), m_clmuxd);
    restore_worker();
  }

  [[nodiscard]] std::string clmuxd() const { return m_clmuxd; }

  void remove_worker() const { std::filesystem::remove(m_worker); }

  void restore_worker() const {
    remove_worker();
    std::filesystem::create_symlink(product_path(CLMUX_WORKER_PATH), m_worker);
  }

  void replace_worker(const std::string& script) const {
    remove_worker();
    const std::string file = m_root.write(m_worker, "#!/bin/sh\n" + script + "\n");
    std::filesystem::permissions(file, std::filesystem::perms::owner_all);
  }

 private:
  temporary_directory m_root;
  std::filesystem::path m_clmuxd;
  std::filesystem::path m_worker;
};

}  // namespace clmux::test
