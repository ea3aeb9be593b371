#include "client/icd/commands/command.hpp"

#include "client/core/commands/binding.hpp"
#include "client/core/graph/graph_reports.hpp"
#include "client/icd/entry.hpp"

namespace clmux::icd {
namespace {

queue::role role_of(cl_command_type type) {
  if (type == CL_COMMAND_BARRIER) return queue::role::barrier;
  return type == CL_COMMAND_MARKER ? queue::role::marker : queue::role::ordinary;
}

}  // namespace

command::command(cl_command_queue target, cl_command_type type, const event_terms& events, cl_bool blocking)
    : m_queue{&queue::from(target)},
      m_type{type},
      m_done{events.done},
      m_blocks{blocking != CL_FALSE},
      m_has_wait_list{events.count != 0} {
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

void command::then(detail::node_request&& part) {
  if (!m_parts.empty()) part.dependencies.add(latest(), true);
  add(std::move(part));
}

void command::add(detail::node_request&& part) {
  if (auto* work = std::get_if<detail::device_work>(&part.work)) {
    work->profiled = is_profiled();
    work->most_priority = m_queue->most_priority;
    // A program that asks for a read's event often goes on to enqueue more before it waits.
    work->awaited = m_done != nullptr && m_type == CL_COMMAND_READ_BUFFER;
  } else {
    allocated(owner(), detail::reserve_host_pages(part));
  }
  m_parts.push_back(std::move(part));
}

void command::submit() {
  if (m_parts.empty()) add({.work = detail::marker_on(link()), .kind = "a marker"});
  if (m_counted) detail::mark_as_whole(m_parts, m_counted->first, m_counted->second);
  const detail::node_ref last = m_parts.back().state;
  m_parts.back().group = m_queue->commands.get();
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
  if (m_blocks) {
    const callbacks_expected waiting;
    detail::wait_for_end(process(), *last);
    const bool has_failures = m_queue->take_failures();
    for (const detail::dependency& awaited : m_awaited)
      require(!awaited.on->has_failed(), CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
    require(!has_failures && !last->failure, CL_OUT_OF_RESOURCES);
  }
  if (done) *m_done = hand_over(std::move(done));
}

}  // namespace clmux::icd
