#include "client/icd/commands/command.hpp"

#include "client/icd/entry.hpp"

namespace clmux::icd {
namespace {

queue::role role_of(cl_command_type type) {
  if (type == CL_COMMAND_BARRIER) return queue::role::barrier;
  return type == CL_COMMAND_MARKER ? queue::role::marker : queue::role::ordinary;
}

}  // namespace

command::command(cl_command_queue target, cl_command_type type, const event_terms& events)
    : m_queue{&queue::from(target)}, m_type{type}, m_done{events.done}, m_has_wait_list{events.count != 0} {
  process();
  for (cl_event handle : given_list(events.count, events.awaited, CL_INVALID_EVENT_WAIT_LIST)) {
    const event& awaited = event::from(handle, CL_INVALID_EVENT_WAIT_LIST);
    require(&awaited.owner() == &owner(), CL_INVALID_CONTEXT);
    m_awaited.add(awaited.parts.last, true);
  }
}

const std::shared_ptr<detail::link>& command::link() {
  if (!m_link) m_link = owner().attached();
  return m_link;
}

detail::node_ref command::then(detail::node_request&& part) {
  if (!m_parts.empty()) part.dependencies.add(m_parts.back().state, true);
  return add(std::move(part));
}

detail::node_ref command::add(detail::node_request&& part) {
  if (auto* work = std::get_if<detail::device_work>(&part.work)) work->command.set_profiled(is_profiled());
  return m_parts.emplace_back(std::move(part)).state;
}

void command::submit(cl_bool blocking) {
  // On the worker, so that the commands behind it need not wait for this process.
  if (m_parts.empty()) add({.work = detail::device_work{link()}, .kind = "a marker"});
  const detail::node_ref last = m_parts.back().state;
  m_parts.back().group = m_queue->commands;
  detail::dependency_list& dependencies = m_parts.front().dependencies;
  dependencies.insert(dependencies.end(), m_awaited.begin(), m_awaited.end());
  ref<event> done;
  if (m_done != nullptr)
    done = event::make(*m_queue, m_type, event::nodes{m_parts.front().state, last, m_timed ? m_timed : last});
  {
    const detail::runtime::transaction adding;
    m_queue->place(role_of(m_type), m_has_wait_list, last, dependencies);
    for (detail::node_request& part : m_parts) adding.graph().add(std::move(part));
  }
  if (blocking != CL_FALSE) {
    const callbacks_expected waiting;
    process().wait_for_end(*last);
    const bool has_failures = m_queue->take_failures();
    for (const detail::dependency& awaited : m_awaited)
      require(!awaited.on->has_failed(), CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
    require(!has_failures && !last->failure, CL_OUT_OF_RESOURCES);
  }
  if (done) *m_done = hand_over(std::move(done));
}

}  // namespace clmux::icd
