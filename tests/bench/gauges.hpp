#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "tests/support/daemon.hpp"

namespace clmux::bench {

/// The supervisor and its workers.
std::vector<pid_t> processes_of(const test::daemon& server);
double cpu_seconds_of(const std::vector<pid_t>& processes);
/// What the sessions have had copied to and from the device.
double moved_mib(const test::daemon& server);
/// Of all the node's GPUs, by nvidia-smi. Empty for another device, whose driver has no way to say. It first waits for
/// the daemon's compilers to end, as each has a context for a few seconds after a build.
std::optional<double> used_device_mib(const test::daemon& server, const std::string& device_name);

/// Measures while `clmuxctl trace` writes a file. Throws unless that has every command.
double while_traced(const test::daemon& server, const std::function<double()>& measure);

}  // namespace clmux::bench
