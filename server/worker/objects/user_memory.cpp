#include "server/worker/objects/user_memory.hpp"

#include "common/base/text.hpp"

namespace clmux::server {

common::result<std::shared_ptr<user_memory>> user_memory::open(const common::descriptor& ledger, std::uint32_t line) {
  return common::mapping::open(ledger).map([line](common::mapping memory) {
    return std::shared_ptr<user_memory>{new user_memory{std::move(memory), line}};
  });
}

common::result<> user_memory::charge(std::uint64_t size, std::uint64_t limit) {
  ledger().lines[m_line] += size;
  if (limit == 0) return {};
  const std::uint64_t total = ledger().total();
  if (total <= limit) return {};
  release(size);
  return common::fail(
      common::error_code::limit_exceeded,
      "cannot allocate {}: this user's processes hold {}, and the daemon's `user_memory` is {}. Release "
      "buffers, or have the limit raised",
      common::size_text(size), common::size_text(total - size), common::size_text(limit));
}

}  // namespace clmux::server
