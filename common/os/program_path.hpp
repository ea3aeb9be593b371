#pragma once

#include <filesystem>
#include <string>
#include <system_error>

namespace clmux::common {

/// `path` is relative to this program's directory.
inline std::string beside_this_program(const char* path) {
  std::error_code ignored;
  return (std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path() / path).lexically_normal();
}

}  // namespace clmux::common
