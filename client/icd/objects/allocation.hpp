#pragma once

// SVM and USM, which differ only in their entry points.

#include "client/icd/objects/context.hpp"

namespace clmux::icd {

using allocated_pointer = detail::allocation_map<allocation_traits>::pointer;

/// Throws unless its device has SVM and USM.
inline context& with_pointers(context& home) {
  require(home.target.info.shared_addresses(), CL_INVALID_OPERATION);
  return home;
}

/// Throws unless it points into an allocation that has so many bytes from there.
allocated_pointer find_allocated(const context& home, const void* pointer, std::size_t size);

/// Frees the allocation that starts there, and returns the unfinished commands that were given it. Its memory lasts
/// until all commands so far have ended. Throws if there is none.
detail::node_list free_allocation(context& home, const void* start);

}  // namespace clmux::icd
