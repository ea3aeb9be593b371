#include "server/device/cuda/slab_pool.hpp"

#include <algorithm>
#include <random>

#include "common/protocol/addresses.hpp"

namespace clmux::server::cuda {
namespace {

using common::result;

/// Far from where Linux puts a process's own memory, and from `common::address_zones`.
constexpr address first_address = 0x2000'0000'0000;
/// What NVIDIA's OpenCL gives as CL_DEVICE_MEM_BASE_ADDR_ALIGN.
constexpr std::size_t block_alignment = 512;
/// A new slab has room for a quarter of what its session holds, up to this. A larger one is for one large buffer.
constexpr std::size_t largest_shared_slab = std::size_t{64} << 20;
/// At chosen addresses any slab may come to hold a small buffer, and this bounds what that keeps alive.
constexpr std::size_t largest_addressed_slab = std::size_t{256} << 20;

constexpr std::size_t rounded(std::size_t size, std::size_t step) { return (size + step - 1) / step * step; }

/// Chooses the name by which the supervisor keeps a slab. Names pass from worker to worker, so they are random. They
/// are larger than any address, since a slab at an address that its client chose is named by that address. Buffers that
/// sessions share are not kept, as each session has their bytes.
std::uint64_t draw_name(common::session_id owner) {
  if (owner == common::session_id{}) return 0;
  std::random_device entropy;
  return std::uniform_int_distribution<std::uint64_t>{std::uint64_t{1} << 62, std::uint64_t{1} << 63}(entropy);
}

}  // namespace

result<std::unique_ptr<slab_pool>> slab_pool::create(const context& device, std::size_t capacity) {
  return slab_source::create(device).and_then([&](const slab_source& source) {
    // The gaps can take as many addresses as the slabs, and free ones may lie scattered.
    const std::size_t size = rounded(8 * capacity, source.granularity());
    return source.reserve(first_address, size).map([&](address start) {
      std::unique_ptr<slab_pool> made{new slab_pool{source}};
      made->m_addresses.add(start + source.granularity(), size - source.granularity());
      return made;
    });
  });
}

result<std::shared_ptr<void>> slab_pool::reserve_addresses(address start, std::size_t size) {
  // The driver heeds the address only for whole steps.
  size = rounded(size + common::address_gap, common::address_step);
  // A session that comes back finds its own empty slabs in the way.
  for (const trimming extent : {trimming::surplus, trimming::all}) {
    trim(extent);
    const result<bool> is_given = m_source.reserve_exactly(start, size);
    if (!is_given) return common::pass_on(is_given);
    if (!*is_given) continue;
    return std::shared_ptr<void>{this, [this, start, size](void* /*pool*/) {
                                   const std::lock_guard lock{m_mutex};
                                   m_unused_reservations.emplace_back(start, size);
                                 }};
  }
  return common::fail(common::error_code::memory_allocation, "the device's addresses from {:#x} are taken", start);
}

result<device_buffer> slab_pool::create_buffer(buffer_request request) {
  const std::size_t size = request.host.size();
  if (request.address != 0 && !request.reservation) {
    return device_buffer{.host = request.host,
                         .segment = std::move(request.segment),
                         .memory = std::make_shared<block>(block{{}, request.address, size}),
                         .native_size = size,
                         .kept_at = request.address};
  }
  if (request.address != 0 && pooled_bytes() > request.max_pooled) trim(trimming::all);
  made_block memory = request.address != 0 ? take_at_address(request)
                      : request.kept_at != 0
                          ? take_kept(request.owner, request.kept_at, rounded(size, block_alignment))
                          : take_anywhere(request.owner, rounded(size, block_alignment), request.max_pooled);
  if (!memory && request.address != 0 && request.kept_at == 0) {
    trim(trimming::all);
    memory = take_at_address(request);
  }
  return memory.map([&](const std::shared_ptr<block>& made) {
    // These can have contents before any command names them.
    if (request.address != 0 || request.kept_at != 0) made->cleared_for = request.owner;
    return device_buffer{.host = request.host,
                         .segment = std::move(request.segment),
                         .memory = made,
                         .native_size = made->size,
                         .cleared_for = &made->cleared_for,
                         .is_clean = request.owner != common::session_id{},
                         .kept_at = made->kept_at};
  });
}

slab_pool::made_block slab_pool::take_anywhere(common::session_id owner, std::size_t size, std::uint64_t max_pooled) {
  std::unique_lock lock{m_mutex};
  if (const std::optional<address> room = find_room(owner, size)) return make_block(*room, size);
  const std::size_t held = m_arenas.contains(owner) ? m_arenas.at(owner).in_use : 0;
  lock.unlock();
  if (pooled_bytes() > max_pooled) trim(trimming::all);

  slab fresh{.owner = owner,
             .size = rounded(std::max(size, std::min(held / 4, largest_shared_slab)), m_source.granularity()),
             .name = draw_name(owner)};
  result<> mapped = map_anywhere(fresh);
  if (!mapped) {
    trim(trimming::all);
    fresh.size = rounded(size, m_source.granularity());
    mapped = map_anywhere(fresh);
  }
  if (!mapped) return common::pass_on(mapped);
  lock.lock();
  return make_block(add_slab(fresh).start, size);
}

slab_pool::made_block slab_pool::take_kept(common::session_id owner, std::uint64_t kept_at, std::size_t size) {
  std::unique_lock lock{m_mutex};
  if (!find_claimed(owner, kept_at)) {
    lock.unlock();
    const result<slab_keeper::slab> kept = m_source.claim(owner, kept_at);
    if (!kept) return common::pass_on(kept);
    slab claimed{.owner = owner, .size = kept->size, .name = kept->name};
    if (auto mapped = map_anywhere(claimed, &kept->file); !mapped) return common::pass_on(mapped);
    lock.lock();
    add_slab(claimed);
    m_arenas.at(owner).claimed[claimed.name] = claimed.start;
  }
  const std::optional<address> start = find_claimed(owner, kept_at);
  if (!start || *start % block_alignment != 0 || !m_arenas.at(owner).gaps.has(*start, size))
    return memory_was_not_kept();
  if (const pooled_slab& within = slab_at(*start); within.size > largest_shared_slab && *start != within.start)
    return memory_was_not_kept();
  return make_block(*start, size);
}

slab_pool::made_block slab_pool::take_at_address(const buffer_request& request) {
  const auto spanned = std::make_shared<std::vector<pooled_slab*>>();
  const auto give_back = [this, spanned](const block* done) {
    const std::lock_guard lock{m_mutex};
    for (pooled_slab* each : *spanned) stop_using(*each);
    delete done;
  };
  std::shared_ptr<block> made{new block{{}, request.address, request.host.size(), request.address}, give_back};

  const std::size_t step = m_source.granularity();
  const address end = rounded(made->start + made->size, step);
  const std::lock_guard mapping{m_mapping_mutex};
  for (address at = made->start / step * step; at < end; at = spanned->back()->start + spanned->back()->size) {
    std::unique_lock lock{m_mutex};
    const auto next = m_slabs.upper_bound(at);
    if (next == m_slabs.begin() || slab_at(at).start + slab_at(at).size <= at) {
      const std::size_t room = std::min(end, next != m_slabs.end() ? next->first : end) - at;
      lock.unlock();
      const result<slab> mapped = map_at_address(request, at, room);
      if (!mapped) return common::pass_on(mapped);
      lock.lock();
      add_slab(*mapped, request.reservation);
    }
    use(*spanned->emplace_back(&slab_at(at)));
    if (spanned->back()->name == 0) made->kept_at = 0;
  }
  return made;
}

result<> slab_pool::map_anywhere(slab& wanted, const common::descriptor* kept) {
  const std::size_t span = wanted.size + m_source.granularity();
  std::unique_lock lock{m_mutex};
  const std::optional<address> start = m_addresses.best_fit(span);
  if (!start) return device_is_full(wanted.size);
  m_addresses.take(wanted.start = *start, span);
  lock.unlock();
  result<> mapped = kept != nullptr ? m_source.adopt(wanted, *kept) : m_source.make(wanted);
  lock.lock();
  if (!mapped) m_addresses.add(*start, span);
  return mapped;
}

result<slab> slab_pool::map_at_address(const buffer_request& request, address start, std::size_t room) {
  slab wanted{request.owner, start, std::min(room, largest_addressed_slab), start};
  if (request.kept_at == 0) return m_source.make(wanted).map([&] { return wanted; });
  return m_source.claim(request.owner, start).and_then([&](const slab_keeper::slab& kept) {
    // The driver refuses it if it overlaps another, or leaves the reservation.
    wanted = {request.owner, kept.name, kept.size, kept.name};
    return m_source.adopt(wanted, kept.file).map([&] { return wanted; });
  });
}

slab_pool::pooled_slab& slab_pool::add_slab(const slab& mapped, std::shared_ptr<void> reservation) {
  m_pooled += mapped.size;
  if (!reservation) {
    arena& home = m_arenas[mapped.owner];
    home.gaps.add(mapped.start, mapped.size);
    ++home.slabs;
  }
  return m_slabs.emplace(mapped.start, pooled_slab{mapped, std::move(reservation)}).first->second;
}

std::optional<address> slab_pool::find_room(common::session_id owner, std::size_t size) {
  const auto home = m_arenas.find(owner);
  const std::optional<address> room = home != m_arenas.end() ? home->second.gaps.best_fit(size) : std::nullopt;
  // A small buffer must not keep a large slab alive.
  return room && slab_at(*room).size <= std::max(largest_shared_slab, size + size / 4) ? room : std::nullopt;
}

std::optional<address> slab_pool::find_claimed(common::session_id owner, std::uint64_t kept_at) {
  const auto home = m_arenas.find(owner);
  if (home == m_arenas.end()) return std::nullopt;
  const auto after = home->second.claimed.upper_bound(kept_at);
  if (after == home->second.claimed.begin()) return std::nullopt;
  const auto [name, start] = *std::prev(after);
  return kept_at - name < slab_at(start).size ? std::optional{start + (kept_at - name)} : std::nullopt;
}

std::shared_ptr<block> slab_pool::make_block(address start, std::size_t size) {
  pooled_slab& within = slab_at(start);
  arena& home = m_arenas.at(within.owner);
  // A large slab holds only one buffer. Its unused end would otherwise be the best fit for small buffers, which would
  // keep the slab alive.
  if (within.size > largest_shared_slab) size = within.size;
  home.gaps.take(start, size);
  home.in_use += size;
  use(within);

  const auto give_back = [this, &within, &home](const block* done) {
    const std::lock_guard lock{m_mutex};
    home.gaps.add(done->start, done->size);
    home.in_use -= done->size;
    stop_using(within);
    delete done;
  };
  return {new block{{}, start, size, within.name != 0 ? within.name + (start - within.start) : 0}, give_back};
}

void slab_pool::use(pooled_slab& within) {
  if (within.blocks++ == 0) m_pooled -= within.size;
}

void slab_pool::stop_using(pooled_slab& within) {
  if (--within.blocks != 0) return;
  m_pooled += within.size;
  within.emptied_at = common::clock::now();
}

void slab_pool::trim(trimming extent) {
  const std::lock_guard mapping{m_mapping_mutex};
  const auto stale_before = common::clock::now() - pool_keep_time;
  std::map<address, pooled_slab> released;
  std::unique_lock lock{m_mutex};
  for (auto next = m_slabs.begin(); next != m_slabs.end();) {
    const auto& [start, each] = *next++;
    if (each.blocks != 0 || (extent != trimming::all && each.emptied_at > stale_before)) continue;
    if (!each.reservation) {
      arena& home = m_arenas.at(each.owner);
      home.gaps.take(start, each.size);
      home.claimed.erase(each.name);
      if (--home.slabs == 0) m_arenas.erase(each.owner);
    }
    released.insert(m_slabs.extract(start));
  }
  for (auto& [start, each] : released) {
    lock.unlock();
    m_source.release(each);
    const bool is_addressed = std::exchange(each.reservation, nullptr) != nullptr;
    lock.lock();
    if (!is_addressed) m_addresses.add(start, each.size + m_source.granularity());
    m_pooled -= each.size;
  }
  const auto unused = std::exchange(m_unused_reservations, {});
  lock.unlock();
  for (const auto& [start, size] : unused) m_source.unreserve(start, size);
}

std::size_t slab_pool::pooled_bytes() const {
  const std::lock_guard lock{m_mutex};
  return m_pooled;
}

}  // namespace clmux::server::cuda
