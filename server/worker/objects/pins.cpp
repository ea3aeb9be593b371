#include "server/worker/objects/pins.hpp"

#include <sys/mman.h>

#include "common/base/text.hpp"
#include "common/protocol/constants.hpp"

namespace clmux::server {
namespace {

using namespace std::chrono_literals;

/// A slab is pinned once transfers have moved this many of its bytes. A tiny transfer counts as more than its size, for
/// its fixed cost.
constexpr std::size_t worthwhile_traffic = std::size_t{4} << 20;
constexpr std::size_t least_traffic = std::size_t{64} << 10;

constexpr std::size_t most_discarded_ranges = 4096;
static_assert(common::slab_size % max_transfer_piece == 0);

/// How long a pause waits for the lanes to drain, and how long after a failure the next comes.
constexpr auto drain_time = 4ms;
constexpr auto retry_time = 200ms;
constexpr auto look_interval = 10ms;
/// How long the work may go on at a stretch while at most one session is active.
constexpr auto lone_work_time = 25ms;

}  // namespace

client_segment::client_segment(std::shared_ptr<const common::mapping> memory, pinner* pins, shared_address address)
    : m_memory{std::move(memory)}, m_pins{address.pin ? nullptr : pins}, m_address{std::move(address)} {}

std::shared_ptr<const pin_state> client_segment::note_transfer(std::size_t offset, std::size_t size) {
  static constexpr pin_state always{true};
  if (m_address.pin) return {m_address.pin, &always};
  std::shared_ptr<region> used = m_pins != nullptr ? region_of(offset, size) : nullptr;
  if (used && !used->wanted && (used->traffic += std::max(size, least_traffic)) >= worthwhile_traffic && charge()) {
    used->wanted = true;
    m_pins->m_wanted.emplace_back(weak_from_this(), used);
  }
  return used;
}

void client_segment::note_discarded(std::size_t offset, std::size_t size) {
  if (m_pins == nullptr) return;
  const std::byte* const end = bytes().data() + offset + size;
  for (auto part = m_regions.upper_bound(offset); part != m_regions.end() && part->second->bytes.data() < end;) {
    part->second->is_pinned = part->second->wanted = false;
    part->second->pin.reset();
    part = m_regions.erase(part);
  }
  std::size_t& known_end = m_discarded[offset];
  known_end = std::max(known_end, offset + size);
  // What is left would be pinned in pieces too small to pay.
  if (m_discarded.size() > most_discarded_ranges) m_pins = nullptr;
}

std::shared_ptr<client_segment::region> client_segment::region_of(std::size_t offset, std::size_t size) {
  const auto known = m_regions.lower_bound(offset + size);
  if (known != m_regions.end() && known->second->bytes.data() <= &bytes()[offset]) return known->second;

  std::size_t start = offset / common::slab_size * common::slab_size;
  std::size_t end = std::min(start + common::slab_size, bytes().size());
  const auto later = m_discarded.upper_bound(offset);
  if (later != m_discarded.end()) end = std::min(end, later->first);
  if (later != m_discarded.begin()) start = std::max(start, std::prev(later)->second);
  if (start > offset || end < offset + size) return nullptr;
  const auto made = std::make_shared<region>();
  made->bytes = bytes().subspan(start, end - start);
  return m_regions[end] = made;
}

bool client_segment::charge() {
  if (!m_charge && m_pins->m_bytes.value() + bytes().size() <= m_pins->m_most_bytes)
    m_charge = m_pins->m_bytes.add(bytes().size()).part;
  return m_charge != nullptr;
}

bool pinner::tend(engine& runner, time_point now, bool others_wait) {
  if (!has_work() || now < m_next_work) return false;
  const bool is_quiet = !runner.is_running();
  if (is_quiet) {
    const time_point start = common::clock::now();
    do work_once();
    while (!others_wait && has_work() && common::clock::now() - start < lone_work_time);
    if (others_wait) m_next_work = now + 5 * (common::clock::now() - start);
    m_next_pause = now;
  } else if (m_pause_end) {
    if (now < *m_pause_end) return false;
    m_next_pause = now + retry_time;
  } else if (now >= m_next_pause) {
    m_next_pause = now + look_interval;
    if (runner.lanes().would_drain_within(drain_time / 2, now)) {
      m_pause_end = now + drain_time;
      runner.set_paused(true);
    }
    return false;
  }
  if (std::exchange(m_pause_end, std::nullopt)) runner.set_paused(false);
  return is_quiet;
}

std::optional<pinner::time_point> pinner::next_review(const engine& runner) const {
  if (!has_work()) return std::nullopt;
  return runner.is_running() ? m_pause_end.value_or(std::max(m_next_pause, m_next_work)) : m_next_work;
}

void pinner::work_once() {
  if (std::unique_lock lock{m_unused_mutex}; !m_unused.empty()) {
    const std::unique_ptr<held_slab> unused = std::move(m_unused.back());
    m_unused.pop_back();
    m_has_unused.store(!m_unused.empty());
    lock.unlock();
    return;
  }
  if (m_wanted.empty()) return;
  const std::shared_ptr<client_segment> segment = m_wanted.front().first.lock();
  const std::shared_ptr<client_segment::region> part = m_wanted.front().second.lock();
  m_wanted.pop_front();
  // A transfer may have kept a region that has since been discarded.
  if (segment && part && part->wanted) pin(*segment, *part);
}

bool pinner::release_unused() {
  std::unique_lock lock{m_unused_mutex};
  const auto unused = std::exchange(m_unused, {});
  m_has_unused.store(false);
  lock.unlock();
  return !unused.empty();
}

void pinner::pin(const client_segment& segment, client_segment::region& part) {
  std::shared_ptr<void> native = m_pin(part.bytes);
  if (!native) return;
  part.pin = hold({segment.m_charge, segment.m_memory, std::move(native)});
  part.is_pinned = true;
}

common::result<std::shared_ptr<void>> pinner::pin_for_kernels(std::shared_ptr<const common::mapping> memory,
                                                              driver& device) {
  const std::span<std::byte> bytes = memory->bytes();
  auto [before, charge] = m_bytes.add(bytes.size());
  if (before + bytes.size() > m_most_bytes) {
    return common::fail(
        common::error_code::limit_exceeded,
        "a worker pins at most {} of the host's memory for host and shared USM: free some, or use device USM",
        common::size_text(m_most_bytes));
  }
  // Otherwise the driver maps the pages, while it holds up every launch.
  ::madvise(bytes.data(), bytes.size(), MADV_POPULATE_WRITE);
  auto native = device.share_with_kernels(bytes);
  if (!native) return native;
  return hold({std::move(charge), std::move(memory), std::move(*native)});
}

std::shared_ptr<void> pinner::hold(held_slab pinned) {
  const auto hand_back = [this](held_slab* unused) {
    {
      const std::lock_guard lock{m_unused_mutex};
      m_unused.emplace_back(unused);
      m_has_unused.store(true);
    }
    m_wake();
  };
  return {new held_slab{std::move(pinned)}, hand_back};
}

}  // namespace clmux::server
