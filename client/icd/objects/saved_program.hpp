#pragma once

// What CL_PROGRAM_BINARIES gives, unless the program was made from a driver's own binary. Programs keep these in
// files, so every later release must read them:
//
//     "clmux program 1\n"   16 bytes
//     a CRC-32 of the rest   8 hexadecimal digits
//     a v1::BuildRequest     to the end
//
// It is the request and not the driver's code, which would lose the kernels' signatures, and outlasts an upgrade of the
// driver. The worker's cache and the driver's make building it again quick.

#include <optional>
#include <string>
#include <string_view>

#include "clmux/v1/objects.pb.h"

namespace clmux::icd {

std::string save_program(const v1::BuildRequest& recipe);
/// Any bytes that are not of this form are taken for a driver's binary. Empty if they are, but damaged.
std::optional<v1::BuildRequest> load_program(std::string_view binary);

}  // namespace clmux::icd
