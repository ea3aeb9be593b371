#pragma once

// Errors for a process that has run out of something. Each names the limit to raise.

#include <cstddef>
#include <string_view>

#include "common/base/result.hpp"

namespace clmux::common {

/// It fails as `no_descriptors`.
tl::unexpected<error> out_of_descriptors(std::string_view action);
/// As `fail_system`, for a call that was to make a descriptor.
tl::unexpected<error> fail_to_open(const char* action, error_code code = error_code::runtime);

/// Whether so many bytes could be mapped under `ulimit -v`, and still leave some for the small allocations that cannot
/// be refused.
bool has_address_space(std::size_t size);
tl::unexpected<error> out_of_address_space(std::string_view action, error_code code = error_code::memory_allocation);

}  // namespace clmux::common
