#pragma once

#include <optional>

#include "client/api/device_impl.hpp"
#include "client/core/memory/allocation_map.hpp"
#include "clmux/usm.hpp"

namespace clmux::detail {

struct usm_traits {
  usm::alloc kind = usm::alloc::unknown;
  const device_impl* owner = nullptr;
};

/// A USM pointer is an address in its allocation's segment, whatever its kind.
using usm_pointer = allocation_map<usm_traits>::pointer;

/// Empty unless it points into a live allocation.
std::optional<usm_pointer> find_usm(const void* pointer);
/// For a kernel's argument, which on a device with `shared_addresses` may point just past one.
std::optional<usm_pointer> find_usm_argument(const void* pointer, const v1::Device& device);

}  // namespace clmux::detail
