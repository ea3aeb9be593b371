#include "server/worker/objects/pins.hpp"

namespace clmux::server {
namespace {

using namespace std::chrono_literals;

/// A slab is pinned once transfers have moved this much of it, the smallest counting for what it costs.
constexpr std::size_t worthwhile_traffic = std::size_t{4} << 20;
constexpr std::size_t least_traffic = std::size_t{64} << 10;

/// How long a pause waits for the lanes to drain, and how long after a failure the next comes.
constexpr auto drain_time = 4ms;
constexpr auto retry_time = 200ms;
constexpr auto look_interval = 10ms;
/// How long the work may go on at a stretch while at most one session is active.
constexpr auto lone_work_time = 25ms;

}  // namespace

client_segment::client_segment(std::shared_ptr<const common::mapping> memory, pinner* pins)
    : m_memory{std::move(memory)}, m_pins{pins} {}

const bool* client_segment::note_transfer(std::size_t offset, std::size_t size) {
  if (m_pins == nullptr) return nullptr;
  if (m_slabs.empty()) m_slabs.resize((bytes().size() + slab_size - 1) / slab_size);
  slab& used = m_slabs[offset / slab_size];
  if (!used.wanted && (used.traffic += std::max(size, least_traffic)) >= worthwhile_traffic && charge()) {
    used.wanted = true;
    m_pins->m_wanted.emplace_back(weak_from_this(), offset / slab_size);
  }
  return &used.pinned;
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
    if (runner.would_drain_within(drain_time / 2)) {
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
  if (m_has_unused.load()) {
    std::unique_lock lock{m_unused_mutex};
    const std::unique_ptr<held_slab> unused = std::move(m_unused.back());
    m_unused.pop_back();
    m_has_unused.store(!m_unused.empty());
    lock.unlock();
    return;
  }
  const auto [segment, index] = m_wanted.front();
  m_wanted.pop_front();
  if (const std::shared_ptr<client_segment> alive = segment.lock()) pin(*alive, index);
}

void pinner::pin(client_segment& segment, std::size_t index) {
  std::span<std::byte> bytes = segment.bytes().subspan(index * client_segment::slab_size);
  bytes = bytes.first(std::min(bytes.size(), client_segment::slab_size));
  std::shared_ptr<void> native = m_pin(bytes);
  if (!native) return;

  const auto hand_back = [this](held_slab* unused) {
    {
      const std::lock_guard lock{m_unused_mutex};
      m_unused.emplace_back(unused);
      m_has_unused.store(true);
    }
    m_wake();
  };
  // NOLINTNEXTLINE(modernize-make-shared): it takes no deleter.
  segment.m_slabs[index].pin.reset(new held_slab{segment.m_charge, segment.m_memory, std::move(native)}, hand_back);
  segment.m_slabs[index].pinned = true;
}

}  // namespace clmux::server
