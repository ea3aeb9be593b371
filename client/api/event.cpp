#include "client/api/event_impl.hpp"

namespace clmux {
namespace {

using detail::event_impl;
using detail::node_status;

/// False for an event that was made complete.
bool has_command(const event_impl& subject) {
  if (subject.recorded)
    detail::raise(errc::invalid, "the event's command was recorded, and not run: use the event of the graph's replay");
  return subject.id != common::node_id{};
}

const event_impl& profiled(const event_impl& subject) {
  if (has_command(subject) && subject.submit_ns != 0) return subject;
  detail::raise(errc::invalid,
                "this event has no profiling information: make its queue with property::queue::enable_profiling");
}

/// Waits for the command, and gives the node whose end is the command's.
const detail::node_state& last_timed(const event_impl& subject) {
  wait_for_end(detail::enter(), profiled(subject));
  return subject.ends_with_first ? *subject.first : subject;
}

}  // namespace

event::event() : handle{std::make_shared<event_impl>()} { impl().status = node_status::ended; }

void event::wait() const {
  if (has_command(impl())) wait_for_end(detail::enter(), impl());
}

void event::wait_and_throw() const {
  wait();
  if (const auto queue = impl().queue.lock()) queue->deliver();
}

void event::wait(const std::vector<event>& events) {
  for (const event& awaited : events) awaited.wait();
}

void event::wait_and_throw(const std::vector<event>& events) {
  wait(events);
  for (const event& awaited : events) awaited.wait_and_throw();
}

bool event::wait_at_most(std::chrono::nanoseconds timeout) const {
  return !has_command(impl()) || wait_for_end(detail::enter(), impl(), common::clock::now() + timeout);
}

info::event_command_status event::query(info::event::command_execution_status) const {
  if (wait_at_most({})) return info::event_command_status::complete;
  return impl().status == node_status::waiting ? info::event_command_status::submitted
                                               : info::event_command_status::running;
}

std::uint64_t event::profile(info::event_profiling::command_submit) const { return profiled(impl()).submit_ns; }

std::uint64_t event::profile(info::event_profiling::command_start) const {
  // A host task may be waiting for the very thread that asks.
  const detail::node_state& first = profiled(impl()).first ? *impl().first : impl();
  wait_for_start(detail::enter(), first);
  return std::max(first.start_ns, impl().submit_ns);
}

std::uint64_t event::profile(info::event_profiling::command_end) const {
  return std::max(last_timed(impl()).end_ns, impl().submit_ns);
}

bool event::profile(info::event_profiling::estimated) const { return last_timed(impl()).estimated; }

}  // namespace clmux
