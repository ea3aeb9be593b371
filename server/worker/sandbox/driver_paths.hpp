#pragma once

#include <filesystem>
#include <vector>

#include "server/worker/sandbox/landlock.hpp"

namespace clmux::server {

/// What every driver needs of the system.
path_grants system_paths();

/// The nodes of GPUs and boards, and what describes them. A driver opens each of its devices just to list them.
path_grants hardware_paths();

/// Where the environment and the system's configuration say that drivers, their libraries and the linker are.
/// No directory is returned that holds any of `guarded`.
std::vector<std::filesystem::path> installed_driver_paths(const std::vector<std::filesystem::path>& guarded);

/// The files that give this process's own limits.
std::vector<std::filesystem::path> control_group_paths();

/// Whether `inner` is `outer` or lies below it, once links are followed.
bool holds(const std::filesystem::path& outer, const std::filesystem::path& inner);

}  // namespace clmux::server
