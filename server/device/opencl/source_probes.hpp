#pragma once

// What only a compiler can tell of some source. Each question costs a compilation, so it is asked only when in doubt.

#include <functional>
#include <string>
#include <string_view>

#include "clmux/internal/compilation.pb.h"
#include "server/device/opencl/opencl.hpp"

namespace clmux::server {

/// Builds a source with the options and the included files of the program in question. An error has the log.
using source_compiler = std::function<common::result<cl::Program>(const std::string& source)>;

/// Whether the word is in the request's source, options or files, or in those of its inputs.
bool spells(const v1::BuildRequest& request, std::string_view code, std::string_view word);

/// The word in a comment or a disabled block does not count.
bool calls_printf(const std::string& source, const source_compiler& compile);

/// Gives parameters of the users' own types their sizes, since some drivers read past an argument that is too short.
void measure_own_types(const open_device& device, internal::Compilation& program, const std::string& source,
                       const source_compiler& compile);

/// Whether PoCL renames a kernel of this name, as it does one that is called like a built-in function.
bool is_renamed(std::string_view kernel, const source_compiler& compile);

}  // namespace clmux::server
