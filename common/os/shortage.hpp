#pragma once

// Errors for a process that has run out of something. Each names the limit to raise.

#include <cstddef>
#include <string>
#include <string_view>

#include "common/base/result.hpp"

namespace clmux::common {

/// It fails as `no_descriptors`.
tl::unexpected<error> out_of_descriptors(std::string_view action);
/// As `fail_system`, for a call that was to make a descriptor.
tl::unexpected<error> fail_to_open(const char* action, error_code code = error_code::runtime);

/// For a thread or a process that could not be started.
tl::unexpected<error> out_of_tasks(std::string_view action);

/// Whether so many bytes could be mapped under `ulimit -v`, and still leave some for the small allocations that cannot
/// be refused.
bool has_address_space(std::size_t size);
tl::unexpected<error> out_of_address_space(std::string_view action, error_code code = error_code::memory_allocation);

/// For a failure whose cause is unknown, as drivers and gRPC do not say what they ran out of. Such as "raise `ulimit
/// -u` from 24", or empty if none of this process's limits is low.
std::string cure_for_low_limits();

}  // namespace clmux::common
