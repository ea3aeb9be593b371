#include "server/device/opencl/queue_lane.hpp"

#include <utility>

#include "server/device/output_capture.hpp"

namespace clmux::server {

std::int32_t queue_lane::submit(std::uint64_t number) {
  const lane_order& order = at(number).order;
  return enqueue_command(*m_device, queue(), *order.work, m_keeps_events || (order.profiled && m_profiles),
                         native_at(number));
}

bool queue_lane::is_over(cl_event event) {
  cl_int state = CL_QUEUED;
  // A lost context can report CL_COMPLETE along with its error.
  const cl_int status = clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, nullptr);
  note(status);
  return status == CL_SUCCESS && state <= CL_COMPLETE;
}

std::optional<batch_lane::driver_times> queue_lane::conclude(std::uint64_t number, command_end& end) {
  native_slot& made = native_at(number);
  end.was_refused = std::exchange(made.was_refused, false);
  if (prints(*at(number).order.work)) {
    // Drivers write a kernel's text out when its queue is finished. Nothing is enqueued behind such a kernel.
    note(m_queue.finish());
    end.output = take_standard_output();
  }
  const cl::Event event = std::move(made.last);
  const cl::Event kernel = std::move(made.kernel);
  made.views.clear();
  made.barrier = cl::Event{};

  const cl_int state = event() == nullptr ? CL_QUEUED : event.getInfo<CL_EVENT_COMMAND_EXECUTION_STATUS>();
  if (state < 0) end.status = state;
  const cl::Event& timed = kernel() != nullptr ? kernel : event;
  cl_ulong queued = 0;
  cl_ulong started = 0;
  cl_ulong finished = 0;
  if (state != CL_COMPLETE || timed.getProfilingInfo(CL_PROFILING_COMMAND_QUEUED, &queued) != CL_SUCCESS ||
      timed.getProfilingInfo(CL_PROFILING_COMMAND_START, &started) != CL_SUCCESS ||
      timed.getProfilingInfo(CL_PROFILING_COMMAND_END, &finished) != CL_SUCCESS || finished < started)
    return std::nullopt;
  return driver_times{std::max(started, queued) - queued, finished - started};
}

std::int32_t queue_lane::check_context() {
  note(m_queue.flush());
  if (m_keeps_events) split_oldest_batch();
  return m_lost_with;
}

}  // namespace clmux::server
