#include "server/supervisor/admin/folders.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <spdlog/spdlog.h>

#include "common/os/descriptor.hpp"
#include "common/os/thread.hpp"
#include "server/shared/cache_root.hpp"

namespace clmux::supervisor {
namespace {

/// Only a write meets a quota, or a lack of inodes.
bool refuses_a_file(const std::filesystem::path& directory) {
  constexpr off_t trial_size = 64 << 10;
  std::string name = directory / "clmux-trial-XXXXXX";
  const common::descriptor file{::mkostemp(name.data(), O_CLOEXEC)};
  const int cause = file ? ::posix_fallocate(file.get(), 0, trial_size) : errno;
  if (file) ::unlink(name.c_str());
  return cause == ENOSPC || cause == EDQUOT;
}

void add_folder(const char* purpose, const char* setting, std::filesystem::path path, v1::Status& status) {
  std::error_code failure;
  // What is missing would be made in its parent.
  while (!is_directory(path, failure) && path.has_relative_path()) path = path.parent_path();
  const std::filesystem::space_info room = space(path, failure);
  if (failure) return;
  v1::Folder& folder = *status.add_folders();
  folder.set_purpose(purpose);
  folder.set_setting(setting);
  folder.set_path(path);
  folder.set_free_bytes(room.available);
  folder.set_full(refuses_a_file(path));
}

struct cache {
  const char* purpose;
  const char* setting;
  std::filesystem::path path;
};

std::vector<cache> caches_of(uid_t user) {
  std::vector<cache> all;
  const std::string own = server::cache_folder_of(user);
  if (const auto root = server::cache_root()) all.push_back({"the drivers' cache", "CACHE_DIRECTORY", *root / own});
  for (const server::driver_cache_place& each : server::driver_cache_places) {
    if (const auto root = server::directory_named_by(each.variable))
      all.push_back({"a driver's cache", each.variable, *root / own});
  }
  return all;
}

}  // namespace

void describe_folders(uid_t user, const std::optional<std::string>& state_directory, v1::Status& status) {
  for (const cache& each : caches_of(user)) add_folder(each.purpose, each.setting, each.path, status);
  std::error_code ignored;
  add_folder("the workers' scratch folder", "TMPDIR", std::filesystem::temp_directory_path(ignored), status);
  if (state_directory) add_folder("the accounts' folder", "--state-dir", *state_directory, status);
}

void remove_caches(uid_t user) {
  const auto started = common::start_thread("clmuxd-caches", [caches = caches_of(user)] {
    std::error_code ignored;
    for (const cache& each : caches) remove_all(each.path, ignored);
  });
  if (!started) spdlog::warn("cannot remove the caches of user {}: {}", user, started.error().message);
}

}  // namespace clmux::supervisor
