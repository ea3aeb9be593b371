#pragma once

#include "common/protocol/commands.hpp"

namespace clmux::wire {

/// For a node that is not packed. Refuses only what the structs of commands.hpp cannot hold.
common::result<> from_message(const v1::Node& message, node& into);

}  // namespace clmux::wire
