#include "server/worker/program_cache.hpp"

#include <algorithm>
#include <vector>

namespace clmux::server {
namespace {

// Of programs that no session holds.
constexpr std::size_t max_idle_programs = 256;
constexpr std::size_t max_idle_bytes = std::size_t{1} << 30;

}  // namespace

program_cache::outcome program_cache::find_or_build(std::uint32_t uid, const v1::BuildRequest& request,
                                                    std::string_view code) {
  // The key holds the only copy that the compiler sees, so a client that rewrites its segment misleads nobody.
  const std::string key = fmt::format("{} {} {}{}", uid, code.size(), request.SerializeAsString(), code);
  const std::string_view own_code = std::string_view{key}.substr(key.size() - code.size());

  std::unique_lock lock{m_mutex};
  if (const auto found = m_entries.find(key); found != m_entries.end()) {
    found->second.last_use = ++m_uses;
    const std::shared_future<outcome> built = found->second.built;
    lock.unlock();
    return built.get();
  }
  std::promise<outcome> promise;
  m_entries.emplace(key, entry{promise.get_future().share(), ++m_uses});
  ++m_builds;
  lock.unlock();

  outcome built = m_driver->build(request, own_code).map([](built_program program) {
    return std::make_shared<const built_program>(std::move(program));
  });
  if (!built) {
    lock.lock();
    m_entries.erase(key);
    lock.unlock();
  }
  promise.set_value(built);
  // Releasing a program can stall the device as building one does, so it happens only here.
  evict();
  return built;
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
    if (built.wait_for(std::chrono::seconds{0}) == std::future_status::ready && built.get()->use_count() == 1)
      idle.push_back(at);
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
