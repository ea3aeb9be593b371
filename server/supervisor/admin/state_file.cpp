#include "server/supervisor/admin/state_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <ctime>
#include <fstream>
#include <iterator>

#include "common/base/text.hpp"
#include "common/os/descriptor.hpp"

namespace clmux::supervisor {
namespace {

tl::unexpected<common::error> fail_on_file(const char* action, const std::string& path) {
  const int cause = errno;
  return common::fail_system(fmt::format("cannot {} {}", action, common::printable(path)).c_str(), cause);
}

}  // namespace

common::result<std::optional<std::string>> read_state_file(const std::string& path) try {
  std::ifstream file{path, std::ios::binary};
  if (file) return std::string{std::istreambuf_iterator{file}, {}};
  if (errno == ENOENT) return std::nullopt;
  return fail_on_file("read", path);
} catch (const std::ios_base::failure&) {
  return fail_on_file("read", path);
}

common::result<> write_state_file(const std::string& path, const std::string& bytes) {
  const std::string draft = path + ".new";
  const common::descriptor file{::open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600)};
  if (!file) return fail_on_file("write", path);
  for (std::string_view rest = bytes; !rest.empty();) {
    const ssize_t written = ::write(file.get(), rest.data(), rest.size());
    if (written < 0) return fail_on_file("write", path);
    rest.remove_prefix(static_cast<std::size_t>(written));
  }
  if (::fsync(file.get()) != 0 || ::rename(draft.c_str(), path.c_str()) != 0) return fail_on_file("write", path);
  return {};
}

common::result<std::string> set_aside(const std::string& path) {
  std::string aside = fmt::format("{}.damaged-{}", path, std::time(nullptr));
  if (::rename(path.c_str(), aside.c_str()) != 0) return fail_on_file("rename", path);
  return aside;
}

}  // namespace clmux::supervisor
