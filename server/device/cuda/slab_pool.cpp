#include "server/device/cuda/slab_pool.hpp"

#include <algorithm>

#include "common/base/text.hpp"

namespace clmux::server::cuda {
namespace {

using common::result;

/// Far from where Linux puts a process's own memory.
constexpr address first_address = 0x2000'0000'0000;
/// What NVIDIA's OpenCL gives as CL_DEVICE_MEM_BASE_ADDR_ALIGN.
constexpr std::size_t block_alignment = 512;
/// A new slab has room for a quarter of what its session holds, up to this. A larger one is for one large buffer.
constexpr std::size_t largest_shared_slab = std::size_t{64} << 20;

constexpr std::size_t rounded(std::size_t size, std::size_t step) { return (size + step - 1) / step * step; }

}  // namespace

result<std::unique_ptr<slab_pool>> slab_pool::create(const context& device, std::size_t capacity) {
  const allocation_properties properties{.where = device.where()};
  std::size_t granularity = 0;
  if (auto asked = device.check(device->memory_granularity(&granularity, &properties, 0), "map memory"); !asked)
    return common::pass_on(asked);
  // The gaps can take as many addresses as the slabs, and free ones may lie scattered.
  const std::size_t size = rounded(8 * capacity, granularity);
  address start = 0;
  return device.check(device->address_reserve(&start, size, granularity, first_address, 0), "reserve addresses")
      .map([&] {
        std::unique_ptr<slab_pool> made{new slab_pool{device, granularity}};
        made->m_addresses.add(start + granularity, size - granularity);
        return made;
      });
}

result<std::shared_ptr<block>> slab_pool::take(common::session_id owner, std::size_t size) {
  size = rounded(size, block_alignment);
  std::unique_lock lock{m_mutex};
  if (const std::optional<address> room = find_room(owner, size)) return make_block(*room, size);
  const std::size_t held = m_arenas.contains(owner) ? m_arenas.at(owner).in_use : 0;
  lock.unlock();

  slab fresh{owner, rounded(std::max(size, std::min(held / 4, largest_shared_slab)), m_granularity)};
  result<address> start = map_slab(fresh);
  if (!start) {
    trim(trimming::all);
    fresh.size = rounded(size, m_granularity);
    start = map_slab(fresh);
  }
  if (!start) return common::pass_on(start);

  lock.lock();
  m_slabs.emplace(*start, fresh);
  m_pooled += fresh.size;
  arena& home = m_arenas[owner];
  home.gaps.add(*start, fresh.size);
  ++home.slabs;
  return make_block(*start, size);
}

result<address> slab_pool::map_slab(slab& wanted) {
  const context& device = *m_device;
  const std::size_t span = wanted.size + m_granularity;
  std::unique_lock lock{m_mutex};
  const std::optional<address> start = m_addresses.best_fit(span);
  if (start) m_addresses.take(*start, span);
  lock.unlock();

  const allocation_properties properties{.where = device.where()};
  const access allowed{device.where()};
  status outcome = start ? device->memory_create(&wanted.memory, wanted.size, &properties, 0) : status::out_of_memory;
  if (outcome == status::success) {
    outcome = device->memory_map(*start, wanted.size, 0, wanted.memory, 0);
    if (outcome == status::success &&
        (outcome = device->memory_allow(*start, wanted.size, &allowed, 1)) != status::success)
      device->memory_unmap(*start, wanted.size);
    if (outcome == status::success) return *start;
    device->memory_release(wanted.memory);
  }
  lock.lock();
  if (start) m_addresses.add(*start, span);
  if (outcome != status::out_of_memory)
    return common::pass_on(device.check(outcome, "allocate " + common::size_text(wanted.size)));
  return common::fail(common::error_code::memory_allocation,
                      "cannot allocate {}: the device has too little free. Release other buffers",
                      common::size_text(wanted.size));
}

std::optional<address> slab_pool::find_room(common::session_id owner, std::size_t size) {
  const auto home = m_arenas.find(owner);
  const std::optional<address> room = home != m_arenas.end() ? home->second.gaps.best_fit(size) : std::nullopt;
  // A small buffer must not keep a large slab alive.
  return room && slab_at(*room).size <= std::max(largest_shared_slab, size + size / 4) ? room : std::nullopt;
}

std::shared_ptr<block> slab_pool::make_block(address start, std::size_t size) {
  slab& within = slab_at(start);
  arena& home = m_arenas.at(within.owner);
  // A large slab holds one buffer. What that leaves would be the best fit for small ones, which may not have it.
  if (within.size > largest_shared_slab) size = within.size;
  home.gaps.take(start, size);
  home.in_use += size;
  if (within.in_use == 0) m_pooled -= within.size;
  within.in_use += size;

  const auto give_back = [this, &within, &home](const block* done) {
    const std::lock_guard lock{m_mutex};
    home.gaps.add(done->start, done->size);
    home.in_use -= done->size;
    if ((within.in_use -= done->size) == 0) {
      m_pooled += within.size;
      within.emptied_at = common::clock::now();
    }
    delete done;
  };
  return {new block{{}, start, size}, give_back};
}

void slab_pool::trim(trimming extent) {
  const std::lock_guard trimming{m_trim_mutex};
  const auto stale_before = common::clock::now() - pool_keep_time;
  std::map<address, slab> released;
  std::unique_lock lock{m_mutex};
  for (auto next = m_slabs.begin(); next != m_slabs.end();) {
    const auto& [start, each] = *next++;
    if (each.in_use != 0 || (extent != trimming::all && each.emptied_at > stale_before)) continue;
    arena& home = m_arenas.at(each.owner);
    home.gaps.take(start, each.size);
    if (--home.slabs == 0) m_arenas.erase(each.owner);
    released.insert(m_slabs.extract(start));
  }
  for (const auto& [start, each] : released) {
    lock.unlock();
    (*m_device)->memory_unmap(start, each.size);
    (*m_device)->memory_release(each.memory);
    lock.lock();
    m_addresses.add(start, each.size + m_granularity);
    m_pooled -= each.size;
  }
}

std::size_t slab_pool::pooled_bytes() const {
  const std::lock_guard lock{m_mutex};
  return m_pooled;
}

}  // namespace clmux::server::cuda
