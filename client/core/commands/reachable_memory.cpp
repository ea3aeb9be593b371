#include "client/core/commands/reachable_memory.hpp"

#include "client/core/commands/binding.hpp"

namespace clmux::detail {
namespace {

common::result<std::shared_ptr<storage>> make_addressed(const std::shared_ptr<link>& through, std::size_t size,
                                                        std::size_t alignment) {
  auto made = make_parent_owned<storage>(storage::description{
      .size = size, .alignment = alignment, .order = storage::ordering::by_user, .addressed_on = through});
  return made->check_size(through->device())
      .and_then([&] { return bind_buffer(through, *made); })
      .map([&](common::buffer_id /*id*/) { return made; });
}

}  // namespace

common::result<std::shared_ptr<storage>> reachable_memory::allocate(const std::shared_ptr<link>& through,
                                                                    std::size_t size, std::size_t alignment) {
  auto made = make_addressed(through, size, alignment);
  if (!made && made.error().code == common::error_code::memory_allocation) {
    // It may have been given part of an empty segment whose address a new worker has taken.
    trim_host_memory(common::clock::time_point::max());
    made = make_addressed(through, size, alignment);
  }
  if (!made) return made;
  const std::lock_guard lock{m_mutex};
  m_live[made->get()] = *made;
  ++m_allocated;
  if (m_all_bound_on != through->serial) m_all_bound_on = 0;
  return made;
}

void reachable_memory::forget(const storage& freed) {
  const std::lock_guard lock{m_mutex};
  m_live.erase(&freed);
}

common::result<> reachable_memory::bind_each(const std::shared_ptr<link>& through) {
  // Binding may wait for commands, and one of those may free memory.
  std::unique_lock lock{m_mutex};
  const auto live = m_live;
  const std::uint64_t allocated = m_allocated;
  lock.unlock();
  for (const auto& [key, each] : live) {
    const std::shared_ptr<storage> data = each.lock();
    if (!data) continue;
    if (auto bound = bind_buffer(through, *data); !bound) return common::pass_on(bound);
  }
  lock.lock();
  if (allocated == m_allocated) m_all_bound_on = through->serial;
  return {};
}

}  // namespace clmux::detail
