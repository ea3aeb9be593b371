#include "server/device/driver.hpp"

#include <sched.h>

#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>

namespace clmux::server {

bool is_executable(const internal::Compilation& program) {
  return program.binary_type() != CL_PROGRAM_BINARY_TYPE_COMPILED_OBJECT &&
         program.binary_type() != CL_PROGRAM_BINARY_TYPE_LIBRARY;
}

std::size_t usable_cores() {
  cpu_set_t allowed{};
  return ::sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? static_cast<std::size_t>(CPU_COUNT(&allowed)) : 1;
}

lane_policy spinning_policy(std::size_t feeders) {
  // The feeders, the dispatch thread and the driver's own threads come first.
  const std::size_t own_cores = feeders + 2;
  const std::size_t cores = usable_cores();
  if (cores <= own_cores) return {};
  return {.spare_cores = cores - own_cores, .spin = std::chrono::milliseconds{2}};
}

}  // namespace clmux::server
