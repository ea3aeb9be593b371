#pragma once

#include <atomic>
#include <future>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "server/worker/programs/program_maker.hpp"
#include "server/worker/recovery/watchdog.hpp"

namespace clmux::server {

/// Built programs by user, code, included files and options. Identical builds merge, unless the program has
/// variables. Any thread.
class program_cache {
 public:
  program_cache(driver& device, watchdog& watcher, activity_record& record, build_site site)
      : m_builds_stall{device.policy().builds_stall},
        m_watchdog{&watcher},
        m_record{&record},
        m_maker{device, std::move(site)} {}

  /// Who waits for a build, and for how long.
  struct waiter {
    activity client;
    common::clock::duration limit;
    std::function<bool()> has_gone;
    /// Set unless the program was in this cache or in the store.
    bool has_awaited_compiler = false;
  };

  /// `code` stands in for the request's own, which is empty. A build that nobody waits for any more is stopped. What
  /// the worker's own driver is doing cannot be, and past the limit is left to the watchdog.
  common::result<std::shared_ptr<const built_program>> find_or_build(waiter& asker, const v1::BuildRequest& request,
                                                                     std::string_view code);
  void describe(v1::WorkerUsage& usage) const;

  /// The bytes that the programs which no session holds may take, from the next `evict` on.
  void set_capacity(std::uint64_t bytes) { m_capacity = bytes; }
  /// Releasing a program can stall the device as building one does. So this follows each build, and is otherwise for an
  /// idle worker.
  void evict();

 private:
  using outcome = common::result<std::shared_ptr<const built_program>>;

  /// One build, and then its result.
  struct entry {
    std::shared_future<outcome> built;
    std::stop_source unwanted;
    // Under `m_mutex`.
    std::size_t waiters = 0;
    std::uint64_t last_use = 0;
    /// Set before `built` is ready.
    build_cost cost;
  };

  /// The code is the end of the key.
  struct order {
    activity client;
    v1::BuildRequest request;
    std::string key;
    std::size_t code_size = 0;
    common::clock::time_point deadline;
    std::promise<outcome> built;
    std::stop_token stop;
    std::weak_ptr<entry> home;
  };

  /// Copy 0 is the one that sessions share.
  outcome find_or_build_copy(std::uint64_t copy, waiter& asker, const v1::BuildRequest& request, std::string_view code);
  /// The caller counts among its waiters.
  std::shared_ptr<entry> find_or_start(order wanted);
  /// Takes the caller from among its waiters. Returns whether that has stopped it.
  bool leave(entry& awaited, const std::string& key);
  void build(order& wanted);
  /// Returns the slot in which it has named the client, if there was room.
  activity_slot* note_build(const activity& client);

  bool m_builds_stall;
  watchdog* m_watchdog;
  activity_record* m_record;
  program_maker m_maker;
  std::atomic<std::uint64_t> m_own_copies = 0;
  std::atomic<std::uint64_t> m_capacity = 0;
  mutable std::mutex m_mutex;
  std::unordered_map<std::string, std::shared_ptr<entry>> m_entries;
  std::uint64_t m_uses = 0;
  std::uint64_t m_builds = 0;
  std::uint64_t m_build_time_ns = 0;
};

}  // namespace clmux::server
