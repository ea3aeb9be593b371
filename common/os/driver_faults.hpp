#pragma once

// What to tell a user whose daemon has no device.

#include <filesystem>
#include <string>
#include <string_view>

namespace clmux::common {

inline constexpr const char* no_device_text =
    "the clmux daemon found no OpenCL device: cure what its log names, or else install a driver, such as "
    "pocl-opencl-icd, and restart it";

/// What the dynamic linker said of the driver that an .icd file names, with the cure. Safe for a terminal.
std::string explain_load_failure(const std::filesystem::path& file, const std::string& library, std::string_view said);

}  // namespace clmux::common
