#pragma once

#include <string>

// Compilers of C++, such as DPC++, give kernels mangled names.
namespace clmux::ctl {

/// The name as its source has it. Any other text is returned as it is.
std::string demangled(const std::string& name);

/// The same, short enough for a table.
std::string short_name(const std::string& name);

}  // namespace clmux::ctl
