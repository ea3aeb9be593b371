#include "server/device/opencl/batch_lane.hpp"

#include <utility>

#include "common/base/clock.hpp"
#include "server/device/opencl/output_capture.hpp"

namespace clmux::server {
namespace {

/// So that the driver has the next batch while this one's end is on its way.
constexpr std::size_t batch_size = lane_depth / 2;

bool prints(const command& work) {
  const auto* launch = std::get_if<launch_command>(&work);
  return launch != nullptr && launch->signature().prints();
}

/// The device has a clock of its own, so only differences carry over, and they stay within what was observed.
bool use_driver_times(const cl::Event& event, std::uint64_t enqueued_ns, command_end& end) {
  cl_ulong queued = 0;
  cl_ulong started = 0;
  cl_ulong finished = 0;
  if (event.getProfilingInfo(CL_PROFILING_COMMAND_QUEUED, &queued) != CL_SUCCESS ||
      event.getProfilingInfo(CL_PROFILING_COMMAND_START, &started) != CL_SUCCESS ||
      event.getProfilingInfo(CL_PROFILING_COMMAND_END, &finished) != CL_SUCCESS || finished < started) {
    return false;
  }
  const std::uint64_t duration = std::min(finished - started, end.end_ns - end.start_ns);
  const std::uint64_t start = enqueued_ns + (std::max(started, queued) - queued);
  end.start_ns = std::clamp(start, end.start_ns, end.end_ns - duration);
  end.end_ns = end.start_ns + duration;
  end.estimated = false;
  return true;
}

}  // namespace

void batch_lane::enqueue(const lane_order& order) {
  at(m_enqueued).order = order;
  m_given.store(++m_enqueued, std::memory_order_release);
}

void batch_lane::feed_at_once(const lane_order& order) {
  const std::uint64_t number = m_enqueued++;
  at(number).order = order;
  submit(at(number));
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

  for (const std::uint64_t before = m_submitted;;) {
    if (m_submitted == given) {
      const bool is_closed = m_closed_at.load(std::memory_order_acquire) > first;
      given = m_given.load(std::memory_order_acquire);
      if (m_submitted == given && is_closed) break;
      if (m_submitted == given) return m_submitted != before;
    }
    slot& next = at(m_submitted);
    if (m_submitted != first && (next.order.unbatched || m_open_time + next.order.expected > batch_time)) break;
    prefetch_after(m_submitted, given);
    submit(next);
    m_open_time += next.order.expected;
    if (next.order.ends_batch || next.order.unbatched || m_open_time > batch_time || m_submitted - first == batch_size)
      break;
  }
  end_batch(first, m_submitted);
  at(first).batch_end = m_submitted;
  m_open_time = {};
  m_fed.store(m_submitted, std::memory_order_release);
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

void batch_lane::submit(slot& next) {
  const bool runs = !std::exchange(next.is_left_out, false) && (next.order.needs & m_dropped) == 0;
  const bool has_event = m_keeps_events || (next.order.profiled && m_profiles);
  next.enqueued_ns = common::now_ns();
  next.status = runs ? enqueue_command(*m_device, queue(), *next.order.work, has_event, next.made) : CL_SUCCESS;
  m_dropped = m_dropped << 1 | (runs && next.status == CL_SUCCESS ? 0U : 1U);
  ++m_submitted;
}

bool batch_lane::is_over(cl_event event) {
  cl_int state = CL_QUEUED;
  // A lost context can report CL_COMPLETE along with its error.
  const cl_int status = clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, nullptr);
  note(status);
  return status == CL_SUCCESS && state <= CL_COMPLETE;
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
  slot& oldest = at(m_taken);
  command_end end{oldest.status, std::max(oldest.enqueued_ns, m_last_end_ns), m_seen_ns};
  end.was_refused = std::exchange(oldest.made.was_refused, false);
  if (prints(*oldest.order.work)) {
    // Drivers write a kernel's text out when its queue is finished. Nothing is enqueued behind such a kernel.
    note(m_queue.finish());
    end.output = take_standard_output();
  }

  const cl::Event event = std::move(oldest.made.last);
  const cl::Event kernel = std::move(oldest.made.kernel);
  const cl_int state = event() == nullptr ? CL_QUEUED : event.getInfo<CL_EVENT_COMMAND_EXECUTION_STATUS>();
  if (state < 0) end.status = state;
  if (state != CL_COMPLETE || !use_driver_times(kernel() != nullptr ? kernel : event, oldest.enqueued_ns, end)) {
    // What is left of the batch's time is shared out evenly.
    end.end_ns = end.start_ns + (m_seen_ns - end.start_ns) / (m_ended - m_taken);
  }
  oldest.made.views.clear();
  oldest.barrier = cl::Event{};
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

std::int32_t batch_lane::check_context() {
  note(m_queue.flush());
  if (m_keeps_events) split_oldest_batch();
  return m_lost_with;
}

}  // namespace clmux::server
