#include "client/icd/objects/queue.hpp"

#include "client/icd/commands/command.hpp"
#include "client/icd/entry.hpp"

namespace clmux::icd {
namespace {

cl_command_queue make_queue(context& home, cl_device_id target, cl_command_queue_properties flags,
                            std::vector<cl_queue_properties> properties, wire::priority hint = wire::priority::high) {
  home.require_own({&target, 1});
  constexpr cl_command_queue_properties on_host = CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE | CL_QUEUE_PROFILING_ENABLE;
  constexpr cl_command_queue_properties on_device = CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE | CL_QUEUE_ON_DEVICE;
  const bool is_for_device = (flags & on_device) == on_device;
  require((flags & ~(is_for_device ? on_host | on_device | CL_QUEUE_ON_DEVICE_DEFAULT : on_host)) == 0,
          CL_INVALID_VALUE);
  require(!is_for_device, CL_INVALID_QUEUE_PROPERTIES);
  return hand_over(queue::make(home, flags, std::move(properties), hint));
}

cl_command_queue create_queue(cl_context home, cl_device_id target, cl_command_queue_properties flags) {
  return make_queue(context::from(home), target, flags, {});
}

cl_command_queue create_queue_with_properties(cl_context handle, cl_device_id target, const cl_queue_properties* list) {
  context& home = context::from(handle);
  cl_command_queue_properties flags = 0;
  bool has_size = false;
  wire::priority hint = wire::priority::high;
  auto properties = read_properties(list, CL_INVALID_VALUE, [&](auto name, auto value) {
    if (name == CL_QUEUE_PRIORITY_KHR) {
      if (value == CL_QUEUE_PRIORITY_LOW_KHR) hint = wire::priority::low;
      if (value == CL_QUEUE_PRIORITY_MED_KHR) hint = wire::priority::normal;
      return hint != wire::priority::high || value == CL_QUEUE_PRIORITY_HIGH_KHR;
    }
    if (name == CL_QUEUE_PROPERTIES) flags = value;
    has_size |= name == CL_QUEUE_SIZE;
    return name == CL_QUEUE_PROPERTIES || name == CL_QUEUE_SIZE;
  });
  require(!has_size || (flags & CL_QUEUE_ON_DEVICE) != 0, CL_INVALID_VALUE);
  return make_queue(home, target, flags, std::move(properties), hint);
}

answer queue_info(cl_command_queue handle, cl_command_queue_info name) {
  const queue& asked = queue::from(handle);
  switch (name) {
    case CL_QUEUE_CONTEXT: return answer::of<cl_context>(asked.owner->handle());
    case CL_QUEUE_DEVICE: return answer::of<cl_device_id>(asked.owner->target.handle());
    case CL_QUEUE_REFERENCE_COUNT: return answer::of<cl_uint>(asked.references);
    case CL_QUEUE_PROPERTIES: return answer::of<cl_command_queue_properties>(asked.flags);
    case CL_QUEUE_PROPERTIES_ARRAY: return answer::list(asked.properties);
    case CL_QUEUE_DEVICE_DEFAULT: return answer::of<cl_command_queue>(nullptr);
    case CL_QUEUE_SIZE: throw refusal{CL_INVALID_COMMAND_QUEUE};
    default: throw refusal{CL_INVALID_VALUE};
  }
}

/// Every command is sent as soon as it can be.
void flush_queue(cl_command_queue handle) { queue::from(handle); }

void finish_queue(cl_command_queue handle) {
  queue& awaited = queue::from(handle);
  const callbacks_expected waiting;
  detail::wait_for_group(process(), *awaited.commands);
  require(!awaited.take_failures(), CL_OUT_OF_RESOURCES);
}

void enqueue_marker_after(cl_command_queue target, cl_uint count, const cl_event* awaited, cl_event* done) {
  command{target, CL_COMMAND_MARKER, {count, awaited, done}}.submit();
}

void enqueue_barrier_after(cl_command_queue target, cl_uint count, const cl_event* awaited, cl_event* done) {
  command{target, CL_COMMAND_BARRIER, {count, awaited, done}}.submit();
}

void enqueue_marker(cl_command_queue target, cl_event* done) {
  queue::from(target);
  require(done != nullptr, CL_INVALID_VALUE);
  enqueue_marker_after(target, 0, nullptr, done);
}

void enqueue_barrier(cl_command_queue target) { enqueue_barrier_after(target, 0, nullptr, nullptr); }

void enqueue_wait_for_events(cl_command_queue target, cl_uint count, const cl_event* awaited) {
  queue::from(target);
  require(!given_list(count, awaited).empty(), CL_INVALID_VALUE);
  require(std::all_of(awaited, awaited + count, event::is_one), CL_INVALID_EVENT);
  enqueue_barrier_after(target, count, awaited, nullptr);
}

}  // namespace

void queue::place(role kind, bool has_wait_list, const detail::node_ref& last, detail::dependency_list& into) {
  into.add(m_barrier, false);
  const bool in_order = (flags & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) == 0;
  if (in_order || kind == role::barrier) m_barrier = last;
  if (in_order) return;
  if (kind != role::ordinary && !has_wait_list) {
    for (const detail::node_ref& earlier : std::exchange(m_unmarked, {})) into.add(earlier, false);
  }
  detail::add_unfinished(m_unmarked, last);
}

bool queue::take_failures() {
  owner->target.lease.note_wait();
  const std::vector<detail::command_error> failures = process().take_errors(*commands);
  // The first is the cause of the others.
  if (!failures.empty()) owner->report(failures.front().described);
  return !failures.empty();
}

void add_queue_entries(cl_icd_dispatch& table) {
  table.clCreateCommandQueue = entry<create_queue>;
  table.clCreateCommandQueueWithProperties = entry<create_queue_with_properties>;
  table.clRetainCommandQueue = queue::retain;
  table.clReleaseCommandQueue = queue::release;
  table.clGetCommandQueueInfo = entry<queue_info>;
  table.clFlush = entry<flush_queue>;
  table.clFinish = entry<finish_queue>;
  table.clEnqueueMarkerWithWaitList = entry<enqueue_marker_after>;
  table.clEnqueueBarrierWithWaitList = entry<enqueue_barrier_after>;
  table.clEnqueueMarker = entry<enqueue_marker>;
  table.clEnqueueBarrier = entry<enqueue_barrier>;
  table.clEnqueueWaitForEvents = entry<enqueue_wait_for_events>;
}

}  // namespace clmux::icd
