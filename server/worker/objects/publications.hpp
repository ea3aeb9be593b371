#pragma once

#include <sys/types.h>

#include <map>
#include <memory>
#include <mutex>

#include "common/os/descriptor.hpp"
#include "server/device/command.hpp"

namespace clmux::server {

/// A memfd that cannot change, and the device's one copy of it. The sessions that have it as a buffer own it.
struct publication {
  common::descriptor file;
  std::size_t size = 0;
  /// Held while `buffer` is made, by whoever first needs it.
  std::mutex making;
  std::shared_ptr<device_buffer> buffer;
};

/// Finds each user's publications by their memfds. The supervisor keeps their names. Any thread.
class publications {
 public:
  /// The publication of that memfd, which is new if there was none.
  common::result<std::shared_ptr<publication>> join(std::uint32_t uid, common::descriptor file);

 private:
  using by_file = std::map<std::pair<dev_t, ino_t>, std::weak_ptr<publication>>;

  std::mutex m_mutex;
  std::map<std::uint32_t, by_file> m_users;
};

}  // namespace clmux::server
