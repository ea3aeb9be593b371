#pragma once

// CL_PROGRAM_BINARIES gives the driver's own binary. The first release gave this instead. Programs keep those in files,
// so every release must read them:
//
//     "clmux program 1\n"   16 bytes
//     a CRC-32 of the rest   8 hexadecimal digits
//     a v1::BuildRequest     to the end

#include <optional>
#include <string_view>

#include "clmux/v1/objects.pb.h"

namespace clmux::icd {

/// Any bytes that are not of this form are taken for a driver's binary. Empty if they are, but damaged.
std::optional<v1::BuildRequest> load_program(std::string_view binary);

}  // namespace clmux::icd
