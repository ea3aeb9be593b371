#include "client/icd/objects/event.hpp"

#include "client/icd/entry.hpp"

namespace clmux::icd {
namespace {

event::nodes add_user_node() {
  const detail::node_ref hold =
      process().add({.work = detail::host_hold{.is_user_event = true}, .kind = "a user event"});
  return {hold, hold, hold};
}

cl_event create_user_event(cl_context home) { return hand_over(event::make(context::from(home))); }

void set_user_event_status(cl_event handle, cl_int status) {
  event& subject = event::from(handle);
  require(!subject.source, CL_INVALID_EVENT);
  require(status <= CL_COMPLETE, CL_INVALID_VALUE);
  process();
  require(subject.set_status(status), CL_INVALID_OPERATION);
}

void wait_for_events(cl_uint count, const cl_event* handles) {
  require(!given_list(count, handles).empty(), CL_INVALID_VALUE);
  // Callbacks and other threads may release them meanwhile.
  boost::container::small_vector<ref<event>, 4> awaited;
  for (cl_event handle : std::span{handles, count}) {
    awaited.emplace_back(&event::from(handle));
    require(&awaited.back()->owner() == &awaited.front()->owner(), CL_INVALID_CONTEXT);
  }
  const callbacks_expected waiting;
  bool has_failed = false;
  bool others_have_failed = false;
  for (const ref<event>& each : awaited) {
    detail::wait_for_end(process(), *each->parts.last);
    has_failed |= each->parts.last->has_failed();
    others_have_failed |= each->source && each->source->take_failures();
  }
  require(!has_failed, CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
  require(!others_have_failed, CL_OUT_OF_RESOURCES);
}

/// The status, for the program. It then knows of a refusal, so other queues' waits need not tell it.
cl_int tell_status(const event& asked) {
  const cl_int status = asked.status();
  if (status <= CL_COMPLETE && asked.source && !detail::is_cut_off())
    asked.owner().target.lease.note_end(asked.parts.last->id);
  if (status < 0 && asked.source && asked.parts.last->failure->is_refusal) {
    const std::lock_guard lock{process().mutex()};
    std::erase_if(asked.owner().refusals->untold,
                  [&](const auto& refusal) { return refusal.cause == asked.parts.last->failure; });
  }
  return status;
}

/// The worker reports only ends, so a callback for CL_RUNNING comes then too.
void set_event_callback(cl_event handle, cl_int awaited, void(CL_CALLBACK* notify)(cl_event, cl_int, void*),
                        void* user_data) {
  const ref<event> subject{&event::from(handle)};
  require(notify != nullptr && awaited >= CL_COMPLETE && awaited <= CL_SUBMITTED, CL_INVALID_VALUE);
  const auto call = [=] {
    const cl_int status = tell_status(*subject);
    notify(handle, status < 0 ? status : awaited, user_data);
  };
  if (subject->status() <= awaited) return call();
  detail::node_request request{.work = detail::host_work{call}, .kind = "an event's callback"};
  request.dependencies.add(subject->parts.last, false);
  process().add(std::move(request));
}

answer event_info(cl_event handle, cl_event_info name) {
  const event& asked = event::from(handle);
  switch (name) {
    case CL_EVENT_COMMAND_QUEUE: return answer::of<cl_command_queue>(asked.source ? asked.source->handle() : nullptr);
    case CL_EVENT_CONTEXT: return answer::of<cl_context>(asked.owner().handle());
    case CL_EVENT_COMMAND_TYPE: return answer::of<cl_command_type>(asked.type);
    case CL_EVENT_COMMAND_EXECUTION_STATUS: return answer::of<cl_int>(tell_status(asked));
    case CL_EVENT_REFERENCE_COUNT: return answer::of<cl_uint>(asked.references);
    default: throw refusal{CL_INVALID_VALUE};
  }
}

answer profiling_info(cl_event handle, cl_profiling_info name) {
  const event& asked = event::from(handle);
  require(name >= CL_PROFILING_COMMAND_QUEUED && name <= CL_PROFILING_COMMAND_COMPLETE, CL_INVALID_VALUE);
  require(asked.queued_ns != 0 && asked.status() == CL_COMPLETE, CL_PROFILING_INFO_NOT_AVAILABLE);
  cl_ulong time = asked.queued_ns;
  if (name >= CL_PROFILING_COMMAND_START) time = std::max<cl_ulong>(time, asked.parts.first->start_ns);
  if (name >= CL_PROFILING_COMMAND_END) time = std::max<cl_ulong>(time, asked.parts.timed->end_ns);
  return answer::of<cl_ulong>(time);
}

/// The error of a command that has failed for this cause.
cl_int status_for(const common::error& cause) {
  if (cause.code == common::error_code::cancelled) return CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST;
  return cause.driver_status < 0 ? cause.driver_status : CL_OUT_OF_RESOURCES;
}

}  // namespace

event::event(queue& from, cl_command_type command_type, nodes made)
    : source{&from}, type{command_type}, parts{std::move(made)}, queued_ns{from.profiles() ? common::now_ns() : 0} {}

event::event(context& home) : type{CL_COMMAND_USER}, parts{add_user_node()}, m_context{&home} {}

/// Nobody can set it any more, so what waits for it would wait for ever.
event::~event() {
  if (!source) set_status(CL_INVALID_EVENT);
}

cl_int event::status() const {
  if (!source) return m_set_to;
  if (parts.last->has_ended() || detail::wait_for_end(process(), *parts.last, common::clock::time_point{}))
    return parts.last->failure ? status_for(*parts.last->failure) : CL_COMPLETE;
  return parts.first->status == detail::node_status::waiting ? CL_SUBMITTED : CL_RUNNING;
}

bool event::set_status(cl_int chosen) {
  if (cl_int unset = CL_SUBMITTED; !m_set_to.compare_exchange_strong(unset, chosen)) return false;
  const detail::runtime::transaction ending;
  chosen == CL_COMPLETE ? ending.graph().end_host_node(parts.last->id, {}) : ending.graph().cancel_hold(parts.last->id);
  return true;
}

void add_event_entries(cl_icd_dispatch& table) {
  table.clCreateUserEvent = entry<create_user_event>;
  table.clSetUserEventStatus = entry<set_user_event_status>;
  table.clRetainEvent = event::retain;
  table.clReleaseEvent = event::release;
  table.clWaitForEvents = entry<wait_for_events>;
  table.clSetEventCallback = entry<set_event_callback>;
  table.clGetEventInfo = entry<event_info>;
  table.clGetEventProfilingInfo = entry<profiling_info>;
}

}  // namespace clmux::icd
