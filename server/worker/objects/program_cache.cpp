#include "server/worker/objects/program_cache.hpp"

#include <algorithm>
#include <thread>
#include <vector>

#include "common/base/text.hpp"

namespace clmux::server {
namespace {

// Of programs that no session holds.
constexpr std::size_t max_idle_programs = 256;
constexpr std::size_t max_idle_bytes = std::size_t{1} << 30;

template <typename T>
bool is_ready(const std::shared_future<T>& future) {
  return future.wait_for(std::chrono::seconds{0}) == std::future_status::ready;
}

}  // namespace

program_cache::outcome program_cache::find_or_build(const activity& client, const v1::BuildRequest& request,
                                                    std::string_view code, common::clock::duration limit) {
  outcome shared = find_or_build_copy(0, client, request, code, limit);
  return shared && (*shared)->has_state ? find_or_build_copy(++m_own_copies, client, request, code, limit) : shared;
}

program_cache::outcome program_cache::find_or_build_copy(std::uint64_t copy, const activity& client,
                                                         const v1::BuildRequest& request, std::string_view code,
                                                         common::clock::duration limit) try {
  // The key holds the only copy that the compiler sees, so a client that rewrites its segment misleads nobody.
  std::string key = fmt::format("{} {} {} {}{}", client.uid, copy, code.size(), request.SerializeAsString(), code);
  std::shared_future<outcome> built = find(key);
  const auto deadline = common::clock::now() + limit;
  if (!built.valid()) {
    // Here the wait holds nobody else up, and an endless kernel can still be dealt with.
    if (m_driver->policy().builds_stall && !m_watchdog->await_running_commands(deadline)) {
      return common::fail(common::error_code::limit_exceeded,
                          "this driver builds only between kernels, and one has run for all of the daemon's "
                          "`build_time` of {}: try again, or have the limit raised",
                          common::time_text(limit));
    }
    built = find_or_start({client, request, std::move(key), code.size()});
  }
  if (built.wait_until(deadline) == std::future_status::ready) return built.get();
  m_watchdog->abandon_build(client, [built] { return is_ready(built); });
  return common::fail(common::error_code::limit_exceeded,
                      "the build has taken longer than the daemon's `build_time` of {}: simplify the program, or have "
                      "the limit raised",
                      common::time_text(limit));
} catch (const std::system_error& failure) {
  return common::fail(
      common::error_code::limit_exceeded,
      "the worker cannot start a thread for the build ({}): try again, or raise the daemon's `ulimit -u`",
      failure.what());
}

std::shared_future<program_cache::outcome> program_cache::find(const std::string& key) {
  const std::lock_guard lock{m_mutex};
  const auto found = m_entries.find(key);
  if (found == m_entries.end()) return {};
  found->second.last_use = ++m_uses;
  return found->second.built;
}

std::shared_future<program_cache::outcome> program_cache::find_or_start(order wanted) {
  const std::lock_guard lock{m_mutex};
  if (const auto found = m_entries.find(wanted.key); found != m_entries.end()) return found->second.built;
  std::string key = wanted.key;
  std::shared_future<outcome> built = wanted.built.get_future().share();
  std::thread{[this, wanted = std::move(wanted)]() mutable { build(wanted); }}.detach();
  m_entries.emplace(std::move(key), entry{built, ++m_uses});
  ++m_builds;
  return built;
}

void program_cache::build(order& wanted) {
  std::unique_lock lock{m_mutex};
  auto* const slot = std::ranges::find(m_record->builds, common::session_id{},
                                       [](const activity_slot& each) { return each.load().session; });
  if (slot != m_record->builds.end()) slot->store(wanted.client.session, wanted.client.pid, wanted.client.uid, {});
  lock.unlock();

  const std::string_view code = std::string_view{wanted.key}.substr(wanted.key.size() - wanted.code_size);
  const outcome built = m_driver->build(wanted.request, code).map([](built_program program) {
    return std::make_shared<const built_program>(std::move(program));
  });

  lock.lock();
  if (slot != m_record->builds.end()) slot->clear();
  if (!built) m_entries.erase(wanted.key);
  lock.unlock();
  wanted.built.set_value(built);
  // Releasing a program can stall the device as building one does, so it happens only here.
  evict();
}

void program_cache::describe(v1::WorkerUsage& usage) const {
  const std::lock_guard lock{m_mutex};
  usage.set_cached_programs(m_entries.size());
  usage.set_builds(m_builds);
}

void program_cache::evict() {
  std::vector<std::shared_future<outcome>> released_outside_the_lock;
  const std::lock_guard lock{m_mutex};
  std::vector<decltype(m_entries)::iterator> idle;
  for (auto at = m_entries.begin(); at != m_entries.end(); ++at) {
    const std::shared_future<outcome>& built = at->second.built;
    if (is_ready(built) && built.get()->use_count() == 1) idle.push_back(at);
  }
  std::sort(idle.begin(), idle.end(),
            [](auto left, auto right) { return left->second.last_use > right->second.last_use; });
  std::size_t count = 0;
  std::size_t bytes = 0;
  for (const auto at : idle) {
    bytes += at->first.size();
    if (++count <= max_idle_programs && bytes <= max_idle_bytes) continue;
    released_outside_the_lock.push_back(std::move(at->second.built));
    m_entries.erase(at);
  }
}

}  // namespace clmux::server
