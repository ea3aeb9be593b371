#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

namespace clmux::common {

/// Where the ICD loader looks: a directory of .icd files, one such file, or a driver's library.
std::filesystem::path icd_vendors();

/// The .icd files there, and the library that each names. That is empty if the file is, or cannot be read. A
/// driver's library stands for its own file.
std::map<std::filesystem::path, std::string> icd_files(const std::filesystem::path& vendors);

/// Whether it is the library through which OpenCL programs reach clmux.
inline bool is_own_icd(std::string_view library) { return library.find("libclmux-icd.") != std::string_view::npos; }

}  // namespace clmux::common
