#include "client/core/memory/host_segment.hpp"

#include <random>

#include "client/core/graph/link.hpp"
#include "common/base/text.hpp"
#include "common/protocol/addresses.hpp"
#include "common/protocol/constants.hpp"

namespace clmux::detail {

using common::result;
using common::slab_size;

result<std::shared_ptr<host_segment>> host_segment::create(std::size_t size) {
  auto file = common::create_sparse_segment(size);
  if (!file) return common::pass_on(file);
  auto memory = common::mapping::open(*file);
  if (memory) return std::make_shared<host_segment>(std::move(*file), std::move(*memory));
  return common::fail(memory.error().code, "cannot allocate {}: {}", common::size_text(size), memory.error().message);
}

result<std::shared_ptr<host_segment>> host_segment::create_with(const std::shared_ptr<link>& through, std::size_t size,
                                                                addressing kind) {
  constexpr int tries_in_zone = 4;
  common::error failure{common::error_code::memory_allocation,
                        "no free range of addresses is large enough: allocate less"};
  for (const common::address_zone& zone : common::address_zones) {
    for (int tries = 0; tries < tries_in_zone && zone.holds(zone.start, size); ++tries) {
      auto file = common::create_sparse_segment(size);
      if (!file) return common::pass_on(file);
      // At random, since a new worker does not know the addresses of the sessions that have yet to come back to it.
      std::random_device entropy;
      std::uniform_int_distribution<std::uint64_t> steps{0, (zone.end - zone.start - size) / common::address_step};
      auto made =
          common::mapping::open_at(*file, zone.start + steps(entropy) * common::address_step, common::address_gap)
              .and_then([&](common::mapping memory) {
                auto segment = std::make_shared<host_segment>(std::move(*file), std::move(memory), kind);
                return segment->id_on(through).map([&](common::segment_id /*id*/) { return segment; });
              });
      if (made || made.error().code != common::error_code::memory_allocation) return made;
      failure = made.error();
    }
  }
  return common::fail(failure.code, "cannot allocate {}: {}", common::size_text(size), failure.message);
}

host_segment::host_segment(common::descriptor file, common::mapping memory, addressing kind)
    : m_file{std::make_shared<parent_only_file>(std::move(file))},
      m_memory{std::move(memory)},
      m_kind{kind},
      m_is_reserved(round_up(bytes().size(), slab_size) / slab_size) {}

host_segment::~host_segment() {
  for (const share& shared : m_shares) {
    v1::Entry entry;
    entry.set_release_segment(common::raw(shared.id));
    if (const std::shared_ptr<link> through = shared.with.lock()) through->send(entry);
  }
}

result<common::segment_id> host_segment::id_on(const std::shared_ptr<link>& through) {
  const std::lock_guard sharing{m_share_mutex};
  for (const share& shared : m_shares) {
    if (shared.with.lock() == through) return shared.id;
  }
  const v1::Device& device = through->device();
  segment_address address;
  if (m_kind != addressing::nothing && device.shared_addresses() &&
      device.in_place() == (m_kind == addressing::in_place))
    address = {reinterpret_cast<std::uintptr_t>(bytes().data()), m_kind == addressing::on_device};
  if (auto whole = m_kind == addressing::pinned ? reserve({0, bytes().size()}) : result<>{}; !whole)
    return common::pass_on(whole);
  return through->remote->add_segment(m_file, address).map([&](common::segment_id id) {
    const std::lock_guard lock{m_list_mutex};
    std::erase_if(m_shares, [](const share& shared) { return shared.with.expired(); });
    m_shares.push_back({through, id});
    return id;
  });
}

bool host_segment::is_reserved(byte_range range) const {
  for (std::size_t slab = range.offset / slab_size; slab * slab_size < range.end(); ++slab) {
    if (!m_is_reserved[slab].load(std::memory_order_acquire)) return false;
  }
  return true;
}

result<> host_segment::reserve(byte_range range) {
  const std::size_t end = round_up(range.end(), slab_size) / slab_size;
  for (std::size_t first = range.offset / slab_size; first < end; ++first) {
    if (m_is_reserved[first].load(std::memory_order_acquire)) continue;
    // Neighbours together, so that a lack of memory is found before any is taken. Two threads may both do it.
    std::size_t last = first;
    while (last + 1 < end && !m_is_reserved[last + 1]) ++last;
    const std::size_t size = std::min((last + 1) * slab_size, bytes().size()) - first * slab_size;
    if (auto reserved = common::reserve_pages(m_file->file, first * slab_size, size); !reserved) return reserved;
    for (std::size_t slab = first; slab <= last; ++slab) m_is_reserved[slab] = true;
  }
  return {};
}

void host_segment::discard(byte_range range) {
  std::unique_lock lock{m_list_mutex};
  const std::vector<share> shares = m_shares;
  lock.unlock();
  for (const share& shared : shares) {
    v1::Entry entry;
    entry.mutable_discard()->set_segment(common::raw(shared.id));
    entry.mutable_discard()->set_offset(range.offset);
    entry.mutable_discard()->set_size(range.size);
    if (const std::shared_ptr<link> through = shared.with.lock()) through->send(entry);
  }
  common::discard_pages(m_file->file, range.offset, range.size);
}

}  // namespace clmux::detail
