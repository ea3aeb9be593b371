#pragma once

// The nodes that move and fill boxes of bytes, whatever objects those are in. Each follows the command's latest node.

#include <string>

#include "client/icd/commands/area.hpp"
#include "client/icd/commands/command.hpp"

namespace clmux::icd {

/// Throws if they overlap in a storage.
void add_copy(command& into, const area& from, const area& to, extent size);
/// The width is a multiple of the pattern's size.
void add_fill(command& into, const area& to, const extent& size, const std::string& pattern);
/// Brings the bytes to the device, unless it has them or has yet to choose a place for them.
void add_upload(command& into, const std::shared_ptr<detail::storage>& data, detail::byte_range range);

/// For a host node, which then finds the bytes in their segment.
void add_host_uses(const command& user, detail::node_request& node, const area& used, const extent& size,
                   detail::use_kind kind);

}  // namespace clmux::icd
