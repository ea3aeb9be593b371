#pragma once

#include <algorithm>
#include <filesystem>
#include <initializer_list>
#include <string>

#include <gtest/gtest.h>

#include "tests/support/daemon.hpp"
#include "tests/support/mentions.hpp"

namespace clmux::test {

inline std::ptrdiff_t count_lines(const std::string& text) { return std::count(text.begin(), text.end(), '\n'); }

/// The program ended with this status, and printed nothing but one line on its standard error.
inline testing::AssertionResult complained(const outcome& ended, int status, std::initializer_list<std::string> parts) {
  if (ended.status == status && ended.output.empty() && count_lines(ended.errors) == 1) {
    return mentions(ended.errors, parts);
  }
  return testing::AssertionFailure() << "status " << ended.status << ", output: " << ended.output
                                     << "\nerrors: " << ended.errors;
}

/// Hides every driver from the ICD loader.
inline environment without_drivers(const temporary_directory& empty) {
  return {{"OCL_ICD_VENDORS", empty.path()}, {"OCL_ICD_FILENAMES", std::nullopt}};
}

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
