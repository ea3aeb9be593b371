#include "server/worker/objects/publications.hpp"

#include <sys/stat.h>

#include "server/shared/publication_limit.hpp"

namespace clmux::server {

common::result<std::shared_ptr<publication>> publications::join(std::uint32_t uid, common::descriptor file) {
  struct stat info {};
  if (::fstat(file.get(), &info) != 0 || info.st_size <= 0)
    return common::fail(common::error_code::invalid, "what is published must be a memfd that is not empty");

  const std::lock_guard lock{m_mutex};
  by_file& own = m_users[uid];
  std::erase_if(own, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<publication>& known = own[{info.st_dev, info.st_ino}];
  if (std::shared_ptr<publication> joined = known.lock()) return joined;
  if (own.size() > max_publications) return too_many_publications();
  auto made = std::make_shared<publication>();
  made->file = std::move(file);
  made->size = static_cast<std::size_t>(info.st_size);
  known = made;
  return made;
}

}  // namespace clmux::server
