#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "tests/support/opencl/bindings.hpp"

namespace clmux::test {

struct commands_report {
  /// What was wrong though OpenCL said that it had worked. Empty if nothing was.
  std::string fault;
  /// The first error that OpenCL gave.
  std::optional<cl::Error> error;
};

/// The kernels that the commands use, in a new context. It may throw `cl::Error`.
cl::Program build_for_random_commands(const cl::Device& device);

/// Enqueues random transfers, fills, mappings and kernels on buffers, sub-buffers and an image, through in-order and
/// out-of-order queues and behind user events, and checks every read against a model. Any thread.
commands_report run_random_commands(const cl::Program& program, std::uint64_t seed);

}  // namespace clmux::test
