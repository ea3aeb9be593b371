#pragma once

// How a launch becomes a node, for both front ends. Without the graph's mutex.

#include <span>

#include "client/core/commands/program.hpp"

namespace clmux::detail {

/// The storage that one of a launch's arguments points into.
struct memory_argument {
  std::size_t index = 0;
  storage* data = nullptr;
  placement wanted;
};

/// Gives a launch that names no work-group size the one that its kernel requires, if any. One with more items than a
/// driver can count groups gets a size too.
void choose_work_group(wire::launch& launch, const v1::KernelSignature& signature);

/// Whether a parameter for memory is declared `const`, `constant` or `read_only`.
bool is_only_read(const v1::Parameter& parameter);

/// For a launch that has passed `check_launch`, and is not empty. Binds the program and the memory on that link, and
/// gives the launch their numbers there.
common::result<> bind_launch(device_work& work, const std::shared_ptr<program>& code,
                             std::span<const memory_argument> memory);

/// What must follow a kernel that prints.
node_request collect_output(const std::shared_ptr<link>& through);

}  // namespace clmux::detail
