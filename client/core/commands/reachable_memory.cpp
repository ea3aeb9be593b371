#include "client/core/commands/reachable_memory.hpp"

#include "client/core/commands/binding.hpp"

namespace clmux::detail {
namespace {

addressed address_for(const std::shared_ptr<link>& through, users who) {
  if (!through->device().shared_addresses()) return {};
  if (through->device().in_place()) return {through, addressing::in_place};
  return {through, who == users::device ? addressing::on_device : addressing::pinned};
}

common::result<std::shared_ptr<storage>> make_allocation(const std::shared_ptr<link>& through,
                                                         const storage::description& wanted) {
  auto made = make_parent_owned<storage>(wanted);
  return made->check_size(through->device())
      .and_then([&] { return made->awaits_place(*through) ? common::buffer_id{} : bind_buffer(through, *made); })
      .and_then([&](common::buffer_id /*id*/) { return made->host_data(); })
      .map([&](std::byte* /*data*/) { return made; });
}

}  // namespace

common::result<std::shared_ptr<storage>> reachable_memory::allocate(const std::shared_ptr<link>& through,
                                                                    std::size_t size, std::size_t alignment, users who,
                                                                    const placement& wanted) {
  const storage::description described{.size = size,
                                       .alignment = alignment,
                                       .order = storage::ordering::by_user,
                                       .wanted = wanted,
                                       .address = address_for(through, who)};
  auto made = make_allocation(through, described);
  if (!described.address.on) return made;
  if (!made && made.error().code == common::error_code::memory_allocation) {
    // It may have been given part of an empty segment whose address a new worker has taken.
    trim_host_memory(common::clock::time_point::max());
    made = make_allocation(through, described);
  }
  if (!made) return made;
  storage& data = **made;
  const std::uint64_t epoch = through->mutex.run_locked([&] {
    dependency_list none;
    if (data.lives_on_device()) data.whereabouts().claim({0, size}, use_kind::overwrite, through->memory, {}, none);
    return through->epoch.load();
  });
  const std::lock_guard lock{m_mutex};
  m_live[&data] = *made;
  ++m_allocated;
  if (data.lives_on_device()) ++m_on_device;
  if (m_whole_in != epoch) m_whole_in = 0;
  return made;
}

void reachable_memory::forget(const storage& freed) {
  const std::lock_guard lock{m_mutex};
  if (m_live.erase(&freed) != 0 && freed.lives_on_device()) --m_on_device;
}

common::result<> reachable_memory::restore(node_request& request, std::uint64_t epoch) {
  const std::shared_ptr<link>& through = std::get<device_work>(request.work).through;
  // Binding may wait for commands, and one of those may free memory.
  std::unique_lock lock{m_mutex};
  const auto live = m_live;
  const std::uint64_t allocated = m_allocated;
  lock.unlock();
  bool is_whole = true;
  for (const auto& [key, each] : live) {
    const std::shared_ptr<storage> data = each.lock();
    if (!data) continue;
    if (auto bound = bind_buffer(through, *data); !bound) return common::pass_on(bound);
    const byte_range all{0, data->size()};
    if (!data->lives_on_device() ||
        through->mutex.run_locked([&] { return data->whereabouts().is_only_at(through->memory, all); }))
      continue;
    request.uses.push_back({data, all, use_kind::modify, true});
    is_whole = false;
  }
  lock.lock();
  if (is_whole && allocated == m_allocated) m_whole_in = epoch;
  return {};
}

}  // namespace clmux::detail
