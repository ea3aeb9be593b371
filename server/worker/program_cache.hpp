#pragma once

#include <future>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "server/device/driver.hpp"

namespace clmux::server {

/// Built programs by user, code, included files and options. Identical builds merge. Any thread.
class program_cache {
 public:
  explicit program_cache(driver& device) : m_driver{&device} {}

  /// `code` stands in for the request's own, which is empty.
  common::result<std::shared_ptr<const built_program>> find_or_build(std::uint32_t uid, const v1::BuildRequest& request,
                                                                     std::string_view code);
  void describe(v1::WorkerUsage& usage) const;

 private:
  using outcome = common::result<std::shared_ptr<const built_program>>;

  struct entry {
    std::shared_future<outcome> built;
    std::uint64_t last_use = 0;
  };

  void evict();

  driver* m_driver;
  mutable std::mutex m_mutex;
  std::unordered_map<std::string, entry> m_entries;
  std::uint64_t m_uses = 0;
  std::uint64_t m_builds = 0;
};

}  // namespace clmux::server
