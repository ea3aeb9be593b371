#include "server/worker/programs/program_cache.hpp"

#include <malloc.h>

#include <algorithm>
#include <thread>
#include <vector>

#include "common/base/text.hpp"

namespace clmux::server {
namespace {

/// Of those that no session holds. They may also take memory on the device, which their cost leaves out.
constexpr std::size_t max_idle_programs = 256;

template <typename T>
bool is_ready(const std::shared_future<T>& future) {
  return future.wait_for(std::chrono::seconds{0}) == std::future_status::ready;
}

program_hash hash_of(const v1::BuildRequest& request, std::string_view code) {
  const std::hash<std::string_view> hash;
  return program_hash{(hash(request.SerializeAsString()) * 31 + hash(code)) | 1};
}

}  // namespace

program_cache::outcome program_cache::find_or_build(waiter& asker, const v1::BuildRequest& request,
                                                    std::string_view code) {
  outcome shared = find_or_build_copy(0, asker, request, code);
  if (!shared || !(*shared)->has_variables) return shared;
  return find_or_build_copy(++m_own_copies, asker, request, code);
}

program_cache::outcome program_cache::find_or_build_copy(std::uint64_t copy, waiter& asker,
                                                         const v1::BuildRequest& request, std::string_view code) try {
  // The key holds the only copy that the compiler sees, so a client that rewrites its segment misleads nobody.
  const std::string key =
      fmt::format("{} {} {} {}{}", asker.client.uid, copy, code.size(), request.SerializeAsString(), code);
  const auto deadline = common::clock::now() + asker.limit;
  const std::shared_ptr<entry> awaited = find_or_start({asker.client, request, key, code.size(), deadline});
  const std::shared_future<outcome> built = awaited->built;
  const bool was_cached = is_ready(built);
  constexpr std::chrono::milliseconds interval{200};
  while (!is_ready(built) && common::clock::now() < deadline && !asker.has_gone())
    built.wait_until(std::min(deadline, common::clock::now() + interval));
  const bool has_ended = is_ready(built);
  const bool has_stopped = leave(*awaited, key);
  if (has_ended && !was_cached) asker.has_awaited_compiler |= awaited->cost.was_compiled;
  if (has_ended) return built.get();
  if (has_stopped && built.wait_until(deadline) != std::future_status::ready)
    m_watchdog->abandon_build(asker.client, [built] { return is_ready(built); });
  return common::fail(common::error_code::limit_exceeded,
                      "the build has taken longer than the daemon's `build_time` of {}{}: simplify the program, or "
                      "have the limit raised",
                      common::time_text(asker.limit),
                      m_builds_stall ? ", counting this driver's wait for running kernels" : "");
} catch (const std::system_error& failure) {
  return common::fail(
      common::error_code::limit_exceeded,
      "the worker cannot start a thread for the build ({}): try again, or raise the daemon's `ulimit -u`",
      failure.what());
}

std::shared_ptr<program_cache::entry> program_cache::find_or_start(order wanted) {
  const std::lock_guard lock{m_mutex};
  auto found = m_entries.find(wanted.key);
  if (found == m_entries.end()) {
    std::string key = wanted.key;
    auto fresh = std::make_shared<entry>();
    wanted.stop = fresh->unwanted.get_token();
    wanted.home = fresh;
    fresh->built = wanted.built.get_future().share();
    std::thread{[this, wanted = std::move(wanted)]() mutable { build(wanted); }}.detach();
    found = m_entries.emplace(std::move(key), std::move(fresh)).first;
    ++m_builds;
  }
  ++found->second->waiters;
  found->second->last_use = ++m_uses;
  return found->second;
}

bool program_cache::leave(entry& awaited, const std::string& key) {
  const std::lock_guard lock{m_mutex};
  if (--awaited.waiters != 0 || is_ready(awaited.built)) return false;
  m_entries.erase(key);
  return awaited.unwanted.request_stop();
}

void program_cache::build(order& wanted) {
  activity_slot* slot = nullptr;
  const auto await_turn = [&]() -> common::result<> {
    // Here the wait holds nobody else up, and an endless kernel can still be dealt with.
    if ((m_builds_stall && !m_watchdog->await_running_commands(wanted.deadline)) || wanted.stop.stop_requested()) {
      return common::fail(common::error_code::limit_exceeded,
                          "this driver builds only between kernels, and one has run for all of the daemon's "
                          "`build_time`: try again, or have the limit raised");
    }
    slot = note_build(wanted.client);
    return {};
  };
  const std::string_view code = std::string_view{wanted.key}.substr(wanted.key.size() - wanted.code_size);
  const std::uint64_t start_ns = common::now_ns();
  build_cost cost;
  const outcome built = m_maker.make({wanted.client.uid, wanted.request, code, wanted.stop, await_turn, cost})
                            .map([&](built_program program) {
                              program.hash = hash_of(wanted.request, code);
                              return std::make_shared<const built_program>(std::move(program));
                            });
  {
    const std::lock_guard lock{m_mutex};
    if (slot != nullptr) slot->clear();
    m_build_time_ns += common::now_ns() - start_ns;
    cost.bytes += wanted.key.size() + (built ? (*built)->binary.size() : 0);
    if (const auto home = wanted.home.lock()) home->cost = cost;
    // After a stop, the key may be a later build's.
    if (!built && !wanted.stop.stop_requested()) m_entries.erase(wanted.key);
    wanted.built.set_value(built);
  }
  evict();
}

activity_slot* program_cache::note_build(const activity& client) {
  const std::lock_guard lock{m_mutex};
  auto* const slot = std::ranges::find(m_record->builds, common::session_id{},
                                       [](const activity_slot& each) { return each.load().session; });
  if (slot == m_record->builds.end()) return nullptr;
  slot->store(client.session, client.pid, client.uid, {});
  return slot;
}

void program_cache::describe(v1::WorkerUsage& usage) const {
  const std::lock_guard lock{m_mutex};
  usage.set_cached_programs(m_entries.size());
  for (const auto& [key, each] : m_entries)
    usage.set_cached_program_bytes(usage.cached_program_bytes() + each->cost.bytes);
  usage.set_builds(m_builds);
  usage.set_build_time_ns(m_build_time_ns);
}

void program_cache::evict() {
  std::vector<std::shared_ptr<entry>> released;
  std::unique_lock lock{m_mutex};
  std::vector<decltype(m_entries)::iterator> idle;
  for (auto at = m_entries.begin(); at != m_entries.end(); ++at) {
    const std::shared_future<outcome>& built = at->second->built;
    if (at->second->waiters == 0 && is_ready(built) && built.get()->use_count() == 1) idle.push_back(at);
  }
  std::sort(idle.begin(), idle.end(),
            [](auto left, auto right) { return left->second->last_use > right->second->last_use; });
  std::size_t count = 0;
  std::size_t bytes = 0;
  for (const auto at : idle) {
    if (count < max_idle_programs && bytes + at->second->cost.bytes <= m_capacity) {
      ++count;
      bytes += at->second->cost.bytes;
      continue;
    }
    released.push_back(std::move(at->second));
    m_entries.erase(at);
  }
  lock.unlock();
  if (released.empty()) return;
  released.clear();
  ::malloc_trim(0);
}

}  // namespace clmux::server
