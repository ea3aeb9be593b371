#pragma once

#include <atomic>
#include <future>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "server/device/driver.hpp"
#include "server/worker/recovery/watchdog.hpp"

namespace clmux::server {

/// Built programs by user, code, included files and options. Identical builds merge, unless the program has state.
/// Any thread.
class program_cache {
 public:
  program_cache(driver& device, watchdog& watcher, activity_record& record)
      : m_driver{&device}, m_watchdog{&watcher}, m_record{&record} {}

  /// `code` stands in for the request's own, which is empty. A build cannot be stopped: past `limit` it is left to the
  /// watchdog.
  common::result<std::shared_ptr<const built_program>> find_or_build(const activity& client,
                                                                     const v1::BuildRequest& request,
                                                                     std::string_view code,
                                                                     common::clock::duration limit);
  void describe(v1::WorkerUsage& usage) const;

 private:
  using outcome = common::result<std::shared_ptr<const built_program>>;

  struct entry {
    std::shared_future<outcome> built;
    std::uint64_t last_use = 0;
  };

  /// The code is the end of the key.
  struct order {
    activity client;
    v1::BuildRequest request;
    std::string key;
    std::size_t code_size = 0;
    std::promise<outcome> built;
  };

  /// Copy 0 is the one that sessions share.
  outcome find_or_build_copy(std::uint64_t copy, const activity& client, const v1::BuildRequest& request,
                             std::string_view code, common::clock::duration limit);
  std::shared_future<outcome> find(const std::string& key);
  std::shared_future<outcome> find_or_start(order wanted);
  void build(order& wanted);
  void evict();

  driver* m_driver;
  watchdog* m_watchdog;
  activity_record* m_record;
  std::atomic<std::uint64_t> m_own_copies = 0;
  mutable std::mutex m_mutex;
  std::unordered_map<std::string, entry> m_entries;
  std::uint64_t m_uses = 0;
  std::uint64_t m_builds = 0;
};

}  // namespace clmux::server
