#pragma once

// What can be read from a driver's binary, since OpenCL has no query for it.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace clmux::server {

/// Whether it has variables that kernels can write. Empty unless it is PTX, or has machine code in ELF files within it.
std::optional<bool> has_writable_data(std::string_view binary);

/// It errs on the side of yes.
bool may_call_printf(std::string_view binary);

/// PoCL unpacks a binary into the folder that it names, and programs of one folder share their variables. This gives
/// the binary a folder for each number.
std::string with_own_folder(std::string_view pocl_binary, std::uint32_t number);

}  // namespace clmux::server
