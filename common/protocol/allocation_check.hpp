#pragma once

#include "clmux/v1/device.pb.h"
#include "common/base/result.hpp"
#include "common/base/text.hpp"

namespace clmux::common {

/// Refuses a buffer that the device could never hold. The library asks before it takes any memory, and the worker
/// again.
inline result<> check_allocation(const v1::Device& device, std::uint64_t size) {
  if (size <= device.max_allocation_size()) return {};
  return fail(error_code::memory_allocation,
              "cannot allocate {}: the largest buffer that '{}' allows is {}. Split the data", size_text(size),
              printable(device.name()), size_text(device.max_allocation_size()));
}

}  // namespace clmux::common
