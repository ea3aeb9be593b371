#include "client/core/memory/spare_buffers.hpp"

#include <bit>

#include "client/core/memory/trimming.hpp"
#include "client/session/session.hpp"

namespace clmux::detail {
namespace {

/// One larger buffer may be kept alone.
constexpr std::size_t spare_quota = std::size_t{512} << 20;
constexpr std::size_t large_spare = std::size_t{1} << 20;
static_assert(common::spare_slots == 64);

}  // namespace

bool spare_buffers::put(common::buffer_id id, std::unique_ptr<host_block>& block) {
  if (!m_remote->current() || !m_remote->current()->entries().takes_spares()) return false;
  if (m_spares.size() == common::spare_slots) release_oldest();
  make_room(block->size());

  const auto slot = static_cast<std::uint32_t>(std::countr_one(m_slots));
  m_remote->current()->entries().spare_ticket(slot).store(++m_last_ticket);
  m_slots |= std::uint64_t{1} << slot;
  m_bytes += block->size();
  m_spares.push_back(
      {m_remote->set_aside(id, slot, m_last_ticket), std::move(block), slot, m_last_ticket, common::clock::now()});
  // Another process may need that much memory at once. Smaller ones go out with the next command.
  if (m_spares.back().block->size() >= large_spare) m_remote->current()->entries().publish();
  request_trim();
  return true;
}

std::optional<spare_buffers::buffer> spare_buffers::take(std::size_t size, std::size_t capacity, std::size_t alignment,
                                                         addressing kind) {
  const auto fits = [&](const spare& each) {
    return each.block->size() == capacity && reinterpret_cast<std::uintptr_t>(each.block->data()) % alignment == 0 &&
           each.block->kind() == kind;
  };
  // The newest is most likely still in a cache.
  const auto found = std::find_if(m_spares.rbegin(), m_spares.rend(), fits);
  std::optional<spare> won = found != m_spares.rend() ? claim(std::next(found).base()) : std::nullopt;
  if (!won) {
    make_room(capacity);
    return std::nullopt;
  }
  const common::buffer_id id = won->record.key();
  m_remote->reuse(std::move(won->record), size);
  return buffer{id, std::move(won->block)};
}

bool spare_buffers::trim(common::clock::time_point stale_before) {
  while (!m_spares.empty() && m_spares.front().since < stale_before) release_oldest();
  return !m_spares.empty();
}

void spare_buffers::forget_all() {
  m_spares.clear();
  m_bytes = 0;
  m_slots = 0;
}

std::optional<spare_buffers::spare> spare_buffers::claim(std::vector<spare>::iterator chosen) {
  spare taken = std::move(*chosen);
  m_spares.erase(chosen);
  m_bytes -= taken.block->size();
  m_slots &= ~(std::uint64_t{1} << taken.slot);
  if (m_remote->current()->entries().spare_ticket(taken.slot).exchange(0) != taken.ticket) return std::nullopt;
  return taken;
}

void spare_buffers::release_oldest() {
  const std::optional<spare> won = claim(m_spares.begin());
  if (!won) return;
  v1::Entry entry;
  entry.set_release_buffer(common::raw(won->record.key()));
  m_remote->send(entry);
  m_remote->current()->entries().publish();
}

void spare_buffers::make_room(std::size_t bytes) {
  while (!m_spares.empty() && m_bytes + bytes > spare_quota) release_oldest();
}

}  // namespace clmux::detail
