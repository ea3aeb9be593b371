#pragma once

#include <memory>
#include <optional>

#include "client/api/device_impl.hpp"
#include "client/core/memory/storage.hpp"
#include "clmux/usm.hpp"

namespace clmux::detail {

/// A USM pointer is an address in its allocation's segment, whatever its kind.
struct usm_pointer {
  std::shared_ptr<storage> allocation;
  std::size_t offset = 0;
  usm::alloc kind = usm::alloc::unknown;
  const device_impl* owner = nullptr;
};

/// Empty unless it points into a live allocation.
std::optional<usm_pointer> find_usm(const void* pointer);

}  // namespace clmux::detail
