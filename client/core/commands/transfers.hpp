#pragma once

// How copies and fills that a device can do become nodes, for both front ends. Each binds the storage that it names.
// Without the graph's mutex.

#include <optional>

#include "client/core/graph/link.hpp"

namespace clmux::detail {

/// Bytes of a buffer, on the device.
struct device_bytes {
  std::shared_ptr<storage> data;
  /// For a box, from its first byte to its last.
  byte_range range;
  placement wanted;
};

/// If so, it is the host that must copy between them.
inline bool are_both_on_host(const storage& one, const storage& other) {
  return one.is_used_in_place() && other.is_used_in_place();
}

/// `shape` gives the size of a row, and for a box its rows, slices and pitches.
common::result<node_request> copy_on_device(const std::shared_ptr<link>& through, device_bytes from, device_bytes to,
                                            wire::copy shape);

/// For a pattern that `is_fillable` there.
common::result<node_request> fill_on_device(const std::shared_ptr<link>& through, device_bytes to, std::string pattern);

/// A node with no command that reads the bytes on the device, and so brings them there.
common::result<node_request> bring_to_device(const std::shared_ptr<link>& through, device_bytes needed);

/// A read or a write of the program's own memory as one command in the device's order, so that later commands need not
/// wait for this process. Empty where a copy on the host is quicker or is the only way. With `blocks`, the caller will
/// wait for it at once.
common::result<std::optional<node_request>> transfer_in_order(const std::shared_ptr<link>& through, wire::direction way,
                                                              device_bytes inside, std::byte* outside, bool blocks);

}  // namespace clmux::detail
