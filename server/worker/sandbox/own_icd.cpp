#include "server/worker/sandbox/own_icd.hpp"

#include <cstdlib>

#include "common/os/icd_files.hpp"

namespace clmux::server {
namespace {

/// Khronos's loader before 2020, which ROCm long shipped, puts no slash between this and a file's name.
void set_vendors(const std::filesystem::path& directory) { ::setenv("OCL_ICD_VENDORS", (directory / "").c_str(), 1); }

}  // namespace

common::result<> hide_own_icd(const std::filesystem::path& scratch) {
  // A copy under another name then finds no daemon.
  ::setenv("CLMUX_DIR", "/dev/null", 1);
  // As they are in a daemon that was started under `clmuxctl run --opencl`.
  for (const char* variable : {"OCL_ICD_VENDORS", "OCL_ICD_FILENAMES"}) {
    if (const char* chosen = std::getenv(variable); chosen != nullptr && common::is_own_icd(chosen))
      ::unsetenv(variable);
  }

  std::error_code failure;
  if (const char* chosen = std::getenv("OCL_ICD_VENDORS");
      chosen != nullptr && std::filesystem::is_directory(chosen, failure))
    set_vendors(chosen);

  auto files = common::icd_files(common::icd_vendors());
  if (std::erase_if(files, [](const auto& entry) { return common::is_own_icd(entry.second); }) == 0) return {};
  // A job's environment may offer clmux alone.
  if (files.empty() && std::getenv("OCL_ICD_VENDORS") != nullptr) {
    ::unsetenv("OCL_ICD_VENDORS");
    return hide_own_icd(scratch);
  }
  const std::filesystem::path others = scratch / "vendors";
  create_directory(others, failure);
  for (const auto& [file, library] : files) {
    if (!failure && !library.empty()) copy_file(file, others / file.filename(), failure);
  }
  if (failure) {
    return common::fail(common::error_code::runtime,
                        "cannot copy the drivers' ICD files ({}): check the daemon's TMPDIR", failure.message());
  }
  set_vendors(others);
  return {};
}

}  // namespace clmux::server
