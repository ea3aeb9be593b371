#include "common/os/icd_files.hpp"

#include <cstdlib>
#include <fstream>
#include <set>

#include <boost/algorithm/string/trim.hpp>

namespace clmux::common {

std::filesystem::path icd_vendors() {
  for (const char* variable : {"OCL_ICD_VENDORS", "OPENCL_VENDOR_PATH"}) {
    if (const char* chosen = std::getenv(variable); chosen != nullptr && *chosen != '\0') return chosen;
  }
  return "/etc/OpenCL/vendors";
}

std::map<std::filesystem::path, std::string> icd_files(const std::filesystem::path& vendors) {
  std::error_code ignored;
  std::set<std::filesystem::path> files{std::filesystem::directory_iterator{vendors, ignored}, {}};
  if (is_regular_file(vendors, ignored)) {
    if (vendors.extension() != ".icd") return {{vendors, vendors}};
    files.insert(vendors);
  }
  std::map<std::filesystem::path, std::string> libraries;
  for (const std::filesystem::path& file : files) {
    if (file.extension() != ".icd") continue;
    std::getline(std::ifstream{file}, libraries[file]);
    boost::trim(libraries[file]);
  }
  return libraries;
}

}  // namespace clmux::common
