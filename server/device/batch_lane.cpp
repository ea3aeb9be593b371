#include "server/device/batch_lane.hpp"

#include <utility>

#include "common/base/clock.hpp"

namespace clmux::server {
namespace {

/// So that the driver has the next batch while this one's end is on its way.
constexpr std::size_t batch_size = lane_depth / 2;

}  // namespace

void batch_lane::enqueue(const lane_order& order) {
  at(m_enqueued).order = order;
  m_given.store(++m_enqueued, std::memory_order_release);
}

void batch_lane::feed_at_once(const lane_order& order) {
  const std::uint64_t number = m_enqueued++;
  at(number).order = order;
  submit_next();
  end_batch(number, m_enqueued);
  at(number).batch_end = m_enqueued;
  // `feed` reads these in the opposite order, so it never takes the command for a waiting one.
  m_fed.store(m_enqueued, std::memory_order_release);
  m_given.store(m_enqueued, std::memory_order_release);
}

bool batch_lane::feed() {
  std::uint64_t given = m_given.load(std::memory_order_acquire);
  const std::uint64_t first = m_fed.load(std::memory_order_acquire);
  if (first >= given) return false;

  std::uint64_t number = m_submitted.load(std::memory_order_relaxed);
  for (const std::uint64_t before = number;;) {
    if (number == given) {
      const bool is_closed = m_closed_at.load(std::memory_order_acquire) > first;
      given = m_given.load(std::memory_order_acquire);
      if (number == given && is_closed) break;
      if (number == given) return number != before;
    }
    const lane_order& next = at(number).order;
    if (number != first && (next.unbatched || m_open_time + next.expected > batch_time)) break;
    if (!prepare(number)) return true;
    prefetch_after(number, given);
    submit_next();
    m_open_time += next.expected;
    if (++number - first == batch_size || next.ends_batch || next.unbatched || m_open_time > batch_time) break;
  }
  end_batch(first, number);
  at(first).batch_end = number;
  m_open_time = {};
  m_fed.store(number, std::memory_order_release);
  return true;
}

/// Another core has just written the commands. Each level of pointers is fetched during one call to the driver.
void batch_lane::prefetch_after(std::uint64_t number, std::uint64_t given) {
  const auto prefetch = [](const void* start, std::size_t size) {
    for (std::size_t offset = 0; offset < size + common::cache_line; offset += common::cache_line)
      __builtin_prefetch(static_cast<const char*>(start) + std::min(offset, size));
  };
  if (number + 3 < given) __builtin_prefetch(&at(number + 3), 1);
  if (number + 2 < given) prefetch(at(number + 2).order.work, sizeof(command));
  if (const auto* launch = number + 1 < given ? std::get_if<launch_command>(at(number + 1).order.work) : nullptr) {
    prefetch(launch->arguments.data(), launch->arguments.size() * sizeof(kernel_argument));
    prefetch(launch->values.data(), launch->values.size());
  }
}

void batch_lane::submit_next() {
  const std::uint64_t number = m_submitted.load(std::memory_order_relaxed);
  slot& next = at(number);
  const bool runs = !std::exchange(next.is_left_out, false) && (next.order.needs & m_dropped) == 0;
  next.enqueued_ns = common::now_ns();
  next.status = runs ? submit(number) : 0;
  next.is_taken = runs && next.status == 0;
  m_dropped = m_dropped << 1 | (next.is_taken ? 0U : 1U);
  m_submitted.store(number + 1, std::memory_order_release);
}

std::optional<command_end> batch_lane::poll() {
  if (m_taken == m_ended) {
    if (m_taken == m_fed.load(std::memory_order_acquire) || !has_ended(m_taken, at(m_taken).batch_end))
      return std::nullopt;
    m_ended = at(m_taken).batch_end;
    m_seen_ns = common::now_ns();
  }
  return take_oldest();
}

command_end batch_lane::take_oldest() {
  const slot& oldest = at(m_taken);
  command_end end{oldest.status, std::max(oldest.enqueued_ns, m_last_end_ns), m_seen_ns};
  if (const std::optional<driver_times> times = conclude(m_taken, end)) {
    // The device has a clock of its own, so only differences carry over, and they stay within what was observed.
    const std::uint64_t duration = std::min(times->duration_ns, end.end_ns - end.start_ns);
    end.start_ns = std::clamp(oldest.enqueued_ns + times->delay_ns, end.start_ns, end.end_ns - duration);
    end.end_ns = end.start_ns + duration;
    end.estimated = false;
  } else {
    // What is left of the batch's time is shared out evenly.
    end.end_ns = end.start_ns + (m_seen_ns - end.start_ns) / (m_ended - m_taken);
  }
  m_last_end_ns = end.end_ns;
  ++m_taken;
  return end;
}

/// A command that is far longer than its forecast would hide the ends of those before it.
void batch_lane::split_oldest_batch() {
  if (m_taken != m_ended || m_taken == m_fed.load(std::memory_order_acquire)) return;
  const std::uint64_t end = at(m_taken).batch_end;
  std::uint64_t rest = m_taken;
  while (rest + 1 != end && has_ended(m_taken, rest + 1)) ++rest;
  if (rest == m_taken) return;
  at(rest).batch_end = end;
  at(m_taken).batch_end = rest;
}

}  // namespace clmux::server
