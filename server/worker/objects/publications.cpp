#include "server/worker/objects/publications.hpp"

#include <sys/stat.h>

#include "common/base/text.hpp"
#include "common/protocol/constants.hpp"

namespace clmux::server {
namespace {

using common::error_code;
using common::fail;

/// For each user. Each takes one of the worker's descriptors.
constexpr std::size_t max_publications = 256;

}  // namespace

common::result<std::shared_ptr<publication>> publications::join(std::uint32_t uid, common::descriptor file,
                                                                const std::string& name, bool exclusive) {
  if (name.empty() || name.size() > common::max_name_size)
    return fail(error_code::invalid, "a published buffer's name has {} bytes: give it from 1 to {}", name.size(),
                common::max_name_size);
  struct stat info {};
  if (::fstat(file.get(), &info) != 0 || info.st_size <= 0)
    return fail(error_code::invalid, "what is published must be a memfd that is not empty");

  const std::lock_guard lock{m_mutex};
  shelf& own = m_users[uid];
  const auto has_gone = [](const auto& entry) { return entry.second.expired(); };
  std::erase_if(own.by_file, has_gone);
  std::erase_if(own.by_name, has_gone);

  std::weak_ptr<publication>& known = own.by_file[{info.st_dev, info.st_ino}];
  std::weak_ptr<publication>& named = own.by_name[name];
  std::shared_ptr<publication> joined = known.lock();
  const std::shared_ptr<publication> holder = named.lock();
  if (exclusive && holder && holder != joined) {
    return fail(error_code::invalid, "a buffer is already published as '{}': open that, or choose another name",
                common::printable(name));
  }
  if (joined && holder) return joined;
  if (std::max(own.by_file.size(), own.by_name.size()) > max_publications)
    return fail(error_code::limit_exceeded,
                "a user has at most {} published buffers in a worker: publish fewer and larger ones", max_publications);
  if (!joined) {
    known = joined = std::make_shared<publication>();
    joined->file = std::move(file);
    joined->size = static_cast<std::size_t>(info.st_size);
  }
  if (!holder) named = joined;
  return joined;
}

std::shared_ptr<publication> publications::find(std::uint32_t uid, const std::string& name) {
  const std::lock_guard lock{m_mutex};
  const auto& names = m_users[uid].by_name;
  const auto found = names.find(name);
  return found != names.end() ? found->second.lock() : nullptr;
}

}  // namespace clmux::server
