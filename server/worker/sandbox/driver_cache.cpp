#include "server/worker/sandbox/driver_cache.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cstdlib>
#include <optional>

#include "common/base/text.hpp"
#include "common/os/descriptor.hpp"
#include "server/shared/cache_root.hpp"

namespace clmux::server {
namespace {

namespace fs = std::filesystem;
using common::error_code;
using common::result;

/// It tries, since the free space that a disk reports ignores quotas and the number of files.
bool is_full(const fs::path& directory, std::size_t size = 0) {
  constexpr std::size_t usual_files = std::size_t{1} << 20;
  std::string name = directory / "room-XXXXXX";
  const common::descriptor file{::mkostemp(name.data(), O_CLOEXEC)};
  const int failure = file ? ::posix_fallocate(file.get(), 0, static_cast<off_t>(usual_files + size)) : errno;
  if (file) ::unlink(name.c_str());
  return failure == ENOSPC || failure == EDQUOT;
}

result<> make_private(const fs::path& directory) {
  std::error_code failure;
  fs::create_directories(directory.parent_path(), failure);
  if (failure) return common::fail(error_code::runtime, "cannot create it: {}", failure.message());
  if (::mkdir(directory.c_str(), S_IRWXU) != 0 && errno != EEXIST) return common::fail_system("cannot create it");

  // Drivers run the code that they find here.
  struct stat status {};
  if (::lstat(directory.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) || status.st_uid != ::geteuid())
    return common::fail(error_code::runtime, "it is not a directory of the daemon's user");
  if (::access(directory.c_str(), R_OK | W_OK | X_OK) != 0) return common::fail_system("cannot write to it");
  struct statvfs mount {};
  if (::statvfs(directory.c_str(), &mount) == 0 && (mount.f_flag & ST_NOEXEC) != 0)
    return common::fail(error_code::runtime, "it is mounted noexec");
  if (is_full(directory)) return common::fail(error_code::runtime, "its disk is full");
  return {};
}

}  // namespace

result<> driver_cache::check_room(std::size_t size) const {
  const auto refuse = [](const fs::path& directory, const char* variable) {
    return common::fail(error_code::build,
                        "the disk that holds {} is full, and the driver compiles there: free some space, or set the "
                        "daemon's {} to another directory",
                        common::printable(directory.native()), variable);
  };
  for (const fs::path& directory : directories) {
    if (is_full(directory, size)) return refuse(directory, "CACHE_DIRECTORY");
  }
  if (is_full(scratch, size)) return refuse(scratch, "TMPDIR");
  return {};
}

driver_cache prepare_driver_cache(const std::string& owner, const fs::path& scratch) {
  driver_cache cache{.scratch = scratch};
  const auto claim = [&](const fs::path& root, const char* variable) -> std::optional<fs::path> {
    const result<> made = make_private(root / owner);
    if (made) return cache.directories.emplace_back(root / owner);
    cache.problems.push_back(fmt::format("cannot cache programs in {}: {}. Set the daemon's {} to another directory",
                                         common::printable((root / owner).native()), made.error().message, variable));
    return std::nullopt;
  };

  const auto root = cache_root();
  if (!root) cache.problems.emplace_back("cannot cache programs: set the daemon's CACHE_DIRECTORY");
  cache.home = root ? claim(*root, "CACHE_DIRECTORY").value_or(scratch) : scratch;

  // Drivers make their folders below `home` themselves, once confined: an earlier worker may have left links there.
  for (const auto& [variable, folder] : driver_cache_places) {
    const auto chosen = directory_named_by(variable);
    const auto own = chosen ? claim(*chosen, variable) : std::nullopt;
    ::setenv(variable, own.value_or(cache.home / folder).c_str(), 1);
  }
  for (const char* variable : {"HOME", "XDG_CACHE_HOME"}) ::setenv(variable, cache.home.c_str(), 1);
  for (const char* variable : {"TMPDIR", "TMP", "TEMP"}) ::setenv(variable, scratch.c_str(), 1);
  return cache;
}

}  // namespace clmux::server
