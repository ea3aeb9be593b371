#pragma once

#include "clmux/internal/supervision.pb.h"
#include "common/os/descriptor.hpp"
#include "server/worker/sandbox/confinement.hpp"

namespace clmux::server {

/// Forks the process that starts this worker's compilers, and returns the socket that takes `internal::StartCompiler`.
///
/// Call it before any thread starts, and before `plan` is entered. Each compiler enters it for itself, since a
/// confinement names the process that enters it: one that the worker had started could signal the worker, and would be
/// denied the part of /proc that its driver needs.
common::result<common::descriptor> fork_compiler_starter(const internal::Start& settings, const confinement& plan);

}  // namespace clmux::server
