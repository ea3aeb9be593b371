#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "clmux/v1/status.pb.h"

namespace clmux::supervisor {

/// Adds the directories that the daemon and `user`'s workers write to, and tries each with a small file.
void describe_folders(uid_t user, const std::optional<std::string>& state_directory, v1::Status& status);

/// Deletes the drivers' caches of a user who has no worker and will have none. It does not wait for the disk.
void remove_caches(uid_t user);

}  // namespace clmux::supervisor
