#pragma once

#include <cstdint>
#include <string>

namespace clmux::common {

/// An OpenCL status for a person, such as "CL_OUT_OF_RESOURCES (-5)".
std::string driver_status_text(std::int32_t status);

}  // namespace clmux::common
