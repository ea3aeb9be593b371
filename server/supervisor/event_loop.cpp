#include "server/supervisor/event_loop.hpp"

#include <sys/eventfd.h>
#include <systemd/sd-event.h>

#include <new>

namespace clmux::supervisor {
namespace {

using common::result;

result<> check(int status) {
  if (status >= 0) return {};
  return common::fail_system("cannot wait for events", -status);
}

/// Runs a copy, since the task may destroy the original.
int dispatch(void* registered) noexcept {
  const task work = *static_cast<task*>(registered);
  work();
  return 0;
}

}  // namespace

void watch::release::operator()(sd_event_source* source) const { sd_event_source_disable_unref(source); }

void watch::enable(bool enabled) { sd_event_source_set_enabled(m_source.get(), enabled ? SD_EVENT_ON : SD_EVENT_OFF); }

void watch::await_room(bool wanted) {
  sd_event_source_set_io_events(m_source.get(), wanted ? EPOLLIN | EPOLLOUT : EPOLLIN);
}

void event_loop::release::operator()(sd_event* events) const { sd_event_unref(events); }

template <typename Add>
result<watch> event_loop::make_watch(task work, Add add) {
  watch made;
  made.m_task = std::make_unique<task>(std::move(work));
  sd_event_source* source = nullptr;
  if (const auto added = check(add(&source, made.m_task.get())); !added) return common::pass_on(added);
  made.m_source.reset(source);
  return made;
}

result<std::unique_ptr<event_loop>> event_loop::create() {
  auto loop = std::make_unique<event_loop>();
  sd_event* events = nullptr;
  if (const auto made = check(sd_event_new(&events)); !made) return common::pass_on(made);
  loop->m_events.reset(events);
  // It does nothing unless systemd has asked for it.
  if (const auto watched = check(sd_event_set_watchdog(events, 1)); !watched) return common::pass_on(watched);

  // The first timer opens the descriptor that all share, so `after` still works when descriptors run out.
  const auto primed = check(sd_event_add_time(
      events, nullptr, CLOCK_MONOTONIC, 0, 0, [](sd_event_source*, std::uint64_t, void*) { return 0; }, nullptr));
  if (!primed) return common::pass_on(primed);

  return common::make_doorbell()
      .and_then([&](common::descriptor doorbell) {
        loop->m_doorbell = std::move(doorbell);
        return loop->on_input(loop->m_doorbell, [self = loop.get()] {
          eventfd_t rings = 0;
          ::eventfd_read(self->m_doorbell.get(), &rings);
          for (const task& work : self->take_posted()) work();
        });
      })
      .map([&](watch watching) {
        loop->m_doorbell_watch = std::move(watching);
        return std::move(loop);
      });
}

result<watch> event_loop::on_input(const common::descriptor& source, task work) {
  return make_watch(std::move(work), [&](sd_event_source** added, task* registered) {
    const auto handler = [](sd_event_source*, int, std::uint32_t, void* data) { return dispatch(data); };
    return sd_event_add_io(m_events.get(), added, source.get(), EPOLLIN, handler, registered);
  });
}

result<watch> event_loop::on_signal(int number, task work) {
  return make_watch(std::move(work), [&](sd_event_source** added, task* registered) {
    const auto handler = [](sd_event_source*, const signalfd_siginfo*, void* data) { return dispatch(data); };
    return sd_event_add_signal(m_events.get(), added, number, handler, registered);
  });
}

watch event_loop::after(std::chrono::milliseconds delay, task work) {
  auto timer = make_watch(std::move(work), [&](sd_event_source** added, task* registered) {
    constexpr std::uint64_t accuracy_us = 1000;
    const auto delay_us = static_cast<std::uint64_t>(std::chrono::microseconds{delay}.count());
    const auto handler = [](sd_event_source*, std::uint64_t, void* data) { return dispatch(data); };
    return sd_event_add_time_relative(m_events.get(), added, CLOCK_MONOTONIC, delay_us, accuracy_us, handler,
                                      registered);
  });
  // Memory is all that a timer needs.
  if (!timer) throw std::bad_alloc{};
  return std::move(*timer);
}

void event_loop::post(task work) {
  const std::lock_guard lock{m_mutex};
  if (m_finished) return;
  m_posted.push_back(std::move(work));
  common::ring_doorbell(m_doorbell);
}

std::vector<task> event_loop::take_posted() {
  const std::lock_guard lock{m_mutex};
  return std::exchange(m_posted, {});
}

result<> event_loop::run() {
  auto outcome = check(sd_event_loop(m_events.get()));
  const std::lock_guard lock{m_mutex};
  m_finished = true;
  m_posted.clear();
  return outcome;
}

void event_loop::stop() { sd_event_exit(m_events.get(), 0); }

}  // namespace clmux::supervisor
