#include "clmux/queue.hpp"
#include "client/api/graph_impl.hpp"
#include "client/core/commands/binding.hpp"

namespace clmux {
namespace detail {

namespace {

wire::priority priority_in(const property_list& properties) {
  const bool low = properties.has_property<property::queue::priority_low>();
  const bool normal = properties.has_property<property::queue::priority_normal>();
  const bool high = properties.has_property<property::queue::priority_high>();
  if (low ? normal || high : normal && high) raise(errc::invalid, "a queue has several priorities: give it one");
  return low ? wire::priority::low : normal ? wire::priority::normal : wire::priority::high;
}

}  // namespace

class queue_impl {
 public:
  /// The device, context or selector that the program gave. The rest is worked out at the queue's first use.
  struct choice {
    device_selector selector;
    std::optional<device> target;
    std::optional<context> owner;
  };

  queue_impl(choice chosen, async_handler on_errors, const property_list& given)
      : properties{given}, m_choice{std::move(chosen)}, m_on_errors{std::move(on_errors)} {}
  queue_impl(const queue_impl&) = delete;
  queue_impl& operator=(const queue_impl&) = delete;
  ~queue_impl() {
    if (m_bound) commands->close();
  }

  device chosen_device() {
    std::unique_lock lock{m_mutex};
    if (m_choice.target) return *m_choice.target;
    lock.unlock();
    // The selector is the user's code.
    const device selected{m_choice.selector};
    lock.lock();
    if (!m_choice.target) m_choice.target = selected;
    return *m_choice.target;
  }

  /// A failure is not remembered.
  const context& bind() {
    if (m_bound) return *m_choice.owner;
    const context fallback = default_context_of(chosen_device());
    const std::lock_guard lock{m_mutex};
    if (!m_bound) {
      if (!m_choice.owner) m_choice.owner = fallback;
      commands->set_handler(m_on_errors ? m_on_errors : impl_of(*m_choice.owner)->on_errors);
      m_bound = true;
    }
    return *m_choice.owner;
  }

  /// A queue that is not bound has had no command, so questions about its commands need no daemon.
  [[nodiscard]] bool is_bound() const { return m_bound; }

  void apply_priority(node_request& request) const {
    if (auto* work = std::get_if<device_work>(&request.work)) work->most_priority = m_priority;
  }

  const property_list properties;
  const std::shared_ptr<error_sink> commands = std::make_shared<error_sink>();
  /// Of an in-order queue. Guarded by the graph's mutex.
  node_ref last;
  recording_slot recorder;

 private:
  wire::priority m_priority = priority_in(properties);
  std::mutex m_mutex;
  choice m_choice;
  async_handler m_on_errors;
  std::atomic<bool> m_bound = false;
};

const property_list& properties_of(const queue_impl& queue) { return queue.properties; }

std::shared_ptr<recording_slot> recording_slot_of(const queue& owner) {
  return {impl_of(owner), &impl_of(owner)->recorder};
}

namespace {

bool wait_for_commands(queue_impl& queue, runtime::deadline limit) {
  if (!queue.is_bound()) return true;
  runtime& process = enter();
  if (queue.recorder.graph())
    raise(errc::invalid, "a queue that is being recorded runs nothing to wait for: call end_recording first");
  return wait_for_group(process, *queue.commands, limit);
}

std::shared_ptr<queue_impl> make_queue(queue_impl::choice chosen, const async_handler& on_errors,
                                       const property_list& properties) {
  if (chosen.owner && impl_of(*chosen.owner)->device != *chosen.target)
    raise(errc::invalid, "the device does not belong to the context: make the queue from the device alone");
  return make_parent_owned<queue_impl>(std::move(chosen), on_errors, properties);
}

}  // namespace
}  // namespace detail

queue::queue(detail::from_impl, detail::device_selector selector, const async_handler& on_errors,
             const property_list& properties)
    : handle_with_properties{detail::make_queue({.selector = std::move(selector)}, on_errors, properties)} {}

queue::queue(const device& target, const async_handler& on_errors, const property_list& properties)
    : handle_with_properties{detail::make_queue({.target = target}, on_errors, properties)} {}

queue::queue(const context& owner, const device& target, const async_handler& on_errors,
             const property_list& properties)
    : handle_with_properties{detail::make_queue({.target = target, .owner = owner}, on_errors, properties)} {}

context queue::get_context() const {
  detail::enter();
  return impl().bind();
}

device queue::get_device() const { return impl().chosen_device(); }

event queue::submit_group(const std::function<void(handler&)>& describe) {
  detail::enter();
  detail::queue_impl& self = impl();
  if (const auto graph = self.recorder.graph()) return graph->record(*this, describe);
  const detail::device_impl& target = impl_of(self.bind())->target();
  detail::command_group group{target, target.attached()};
  handler gatherer{group};
  describe(gatherer);

  const bool profiled = has_property<property::queue::enable_profiling>();
  auto [request, sequel, between, last_replay] = group.finish(self.commands, profiled);
  detail::value_or_throw(reserve_host_pages(request));
  for (const detail::node_request& part : between) detail::value_or_throw(reserve_host_pages(part));
  self.apply_priority(request);
  for (detail::node_request& part : between) self.apply_priority(part);
  auto state = common::make_pooled<detail::event_impl>();
  state->queue = self.commands;
  if (profiled) state->submit_ns = common::now_ns();
  (sequel ? *sequel : request).state = state;
  if (sequel) {
    state->first = request.state;
    state->ends_with_first = std::holds_alternative<detail::device_work>(request.work);
    sequel->dependencies.add(request.state, true);
    sequel->group = self.commands.get();
  }
  group.mark_for_profile(request, sequel);

  const detail::runtime::transaction adding;
  if (is_in_order()) request.dependencies.add(std::exchange(self.last, state), false);
  if (last_replay != nullptr) request.dependencies.add(std::exchange(*last_replay, state), false);
  adding.graph().add(std::move(request));
  for (detail::node_request& part : between) {
    part.group = self.commands.get();
    adding.graph().add(std::move(part));
  }
  if (sequel) adding.graph().add(std::move(*sequel));
  return {detail::from_impl{}, std::move(state)};
}

queue_state queue::ext_oneapi_get_state() const {
  return impl().recorder.graph() ? queue_state::recording : queue_state::executing;
}

void queue::wait() const { detail::wait_for_commands(impl(), std::nullopt); }

void queue::wait_and_throw() const {
  wait();
  throw_asynchronous();
}

void queue::throw_asynchronous() const {
  if (!impl().is_bound()) return;
  detail::enter();
  impl().commands->deliver();
}

bool queue::wait_at_most(std::chrono::nanoseconds timeout) const {
  return detail::wait_for_commands(impl(), common::clock::now() + timeout);
}
bool queue::khr_empty() const { return wait_at_most({}); }
void queue::khr_flush() const { static_cast<void>(khr_empty()); }

}  // namespace clmux
