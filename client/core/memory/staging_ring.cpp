#include "client/core/memory/staging_ring.hpp"

#include "common/protocol/constants.hpp"

namespace clmux::detail {
namespace {

constexpr std::size_t staging_size = std::size_t{1} << 20;

}  // namespace

std::optional<staging_ring::space> staging_ring::take(const std::shared_ptr<link>& through, std::size_t size) {
  std::unique_lock lock{m_mutex};
  if (!m_segment) {
    lock.unlock();
    const auto made = host_segment::create(staging_size);
    const auto id = made.and_then([](const auto& segment) {
                          return segment->reserve({0, staging_size});
                        })
                        .and_then([&] { return (*made)->id_on(through); });
    if (!id) return std::nullopt;
    lock.lock();
    if (!m_segment) std::tie(m_segment, m_segment_id) = std::tie(*made, *id);
    // One that lost the race is destroyed without the lock.
    lock.unlock();
  }
  if (!lock) lock.lock();

  // An empty ring starts again at its front, which keeps the same few lines in the caches.
  std::size_t offset = m_taken.empty() ? 0 : m_next;
  std::size_t end = m_taken.empty() || m_taken.front().offset < offset ? staging_size : m_taken.front().offset;
  if (offset + size > end && end == staging_size) std::tie(offset, end) = std::pair{0, m_taken.front().offset};
  if (offset + size > end) return std::nullopt;
  m_next = round_up(offset + size, common::buffer_alignment);
  return space{{&m_taken.emplace_back(range{offset}), {this}}, &m_segment->bytes()[offset], m_segment_id};
}

void staging_ring::give_back(range& done) {
  const std::lock_guard lock{m_mutex};
  done.is_free = true;
  while (!m_taken.empty() && m_taken.front().is_free) m_taken.pop_front();
}

}  // namespace clmux::detail
