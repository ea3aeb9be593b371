#include "server/worker/dispatcher.hpp"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <array>
#include <thread>

#include <spdlog/spdlog.h>

#include "common/base/driver_status.hpp"
#include "common/base/text.hpp"
#include "common/protocol/device_info.hpp"

namespace clmux::server {
namespace {

using namespace std::chrono_literals;
using common::clock;

/// How long clients are told to spin, where they spin at all.
constexpr auto client_spin_time = 1000us;
/// While spinning, how often it looks at its descriptors.
constexpr auto event_interval = 50us;
/// With no core to spare, each side yields for a moment before it sleeps, since waking costs more than a tiny kernel.
constexpr auto client_yield_time = 30us;
constexpr auto dispatch_yield_time = 60us;
/// After a yield that takes this long, neither side yields for a while.
constexpr auto slow_yield_time = 2ms;
constexpr auto no_yield_time = 100ms;
/// A lost context may set no flag and make no callback.
constexpr auto check_interval = 50ms;
constexpr auto idle_time = 30s;
/// How far the accounts lag, and so what a crash can cost them.
constexpr auto report_interval = 100ms;

/// An event's data is a session's id and this bit; 0 is the thread's own doorbell.
enum class source : std::uint64_t { doorbell = 0, socket = 1 };

/// Doorbells are edge-triggered and never read: a client that shares one could make a read block.
bool add_watch(const common::descriptor& poller, const common::descriptor& watched, common::session_id session,
               source kind) {
  epoll_event event{kind == source::doorbell ? std::uint32_t{EPOLLIN | EPOLLET} : std::uint32_t{EPOLLRDHUP},
                    {.u64 = common::raw(session) << 1 | common::raw(kind)}};
  return ::epoll_ctl(poller.get(), EPOLL_CTL_ADD, watched.get(), &event) == 0;
}

engine::settings settings_for(const v1::Device& device, const lane_policy& policy) {
  const bool is_cpu = device.type() == v1::DEVICE_TYPE_CPU;
  // On a CPU even the briefest kernels gain nothing from running side by side, as each has all the cores.
  engine::settings chosen{.is_board = policy.is_board,
                          .slices_time = is_cpu,
                          .brief = is_cpu ? 100us : 15us,
                          .forks = !is_cpu,
                          .has_ranks = policy.has_ranks};
  // Linux and a GPU's driver slice time between workers every few milliseconds, so shorter kernels are no reason to
  // move.
  if (policy.is_first_come) chosen.long_kernel = 5ms;
  constexpr std::uint32_t compute_units = 0x1002;
  if (const std::uint64_t units = common::number_of(device, compute_units); units != 0 && !policy.is_board)
    chosen.filling_items = units * (is_cpu ? 64 : 1024);
  return chosen;
}

}  // namespace

common::result<std::unique_ptr<dispatcher>> dispatcher::create(driver& device, activity_record& record,
                                                               report_queue& reports, callbacks hooks) {
  auto doorbell = common::make_doorbell();
  if (!doorbell) return common::pass_on(doorbell);
  common::descriptor poller{::epoll_create1(EPOLL_CLOEXEC)};
  if (!poller || !add_watch(poller, *doorbell, {}, source::doorbell))
    return common::fail_system("cannot create an epoll instance");
  std::unique_ptr<dispatcher> made{
      new dispatcher{std::move(poller), std::move(*doorbell), device, reports, std::move(hooks)}};
  auto lanes = device.open_lanes(made->m_wake);
  if (!lanes) return common::pass_on(lanes);
  made->m_engine.emplace(std::move(*lanes), settings_for(device.info(), made->m_policy), record, made->m_hooks.on_busy);
  made->m_mover.emplace(*made->m_engine);
  if (!device.info().in_place() && !made->m_policy.is_board) {
    const auto host_memory = static_cast<std::size_t>(::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE));
    made->m_pins.emplace([&device](std::span<std::byte> host) { return device.pin(host); }, made->m_wake,
                         host_memory / 4);
  }
  return made;
}

dispatcher::dispatcher(common::descriptor poller, common::descriptor doorbell, const driver& device,
                       report_queue& reports, callbacks hooks)
    : m_poller{std::move(poller)},
      m_doorbell{std::move(doorbell)},
      m_driver{&device},
      m_reports{&reports},
      m_hooks{std::move(hooks)},
      m_policy{device.policy()} {}

void dispatcher::run() {
  constexpr unsigned long timer_slack_ns = 1000;
  ::prctl(PR_SET_TIMERSLACK, timer_slack_ns);
  time_point last_events;
  for (;;) {
    if (m_woken.load()) m_woken.store(false);
    bool progressed = run_tasks();
    time_point now = clock::now();
    progressed |= read_rings(now);
    if (m_pins && m_pins->tend(*m_engine, now, m_watched.size() > 1)) now = clock::now();
    // Clients hear of ends before the driver is given more, which takes a while.
    const bool has_collected = m_engine->collect(now);
    if (has_collected) announce();
    const bool has_scheduled = m_engine->schedule();
    if (has_scheduled) announce();
    if (has_collected || has_scheduled) {
      progressed = true;
      m_idle_at = now + idle_time;
    }
    if (progressed) m_last_progress = now;
    review_pool(now, progressed);
    check_device(now);
    report_when_due(now, progressed);

    const clock::duration spin = m_policy.spare_cores != 0 ? m_policy.spin : may_yield(now) ? dispatch_yield_time : 0us;
    if (now - m_last_progress < spin) {
      if (now - last_events >= event_interval) {
        last_events = now;
        handle_events();
        stop_watching(now - spin);
      }
      if (!progressed) m_policy.spare_cores != 0 ? common::relax() : yield(now);
    } else {
      if (stop_watching(time_point::max())) sleep(sleep_time(now));
      handle_events();
    }
  }
}

/// If another thread is computing on this core, a yield loses a whole time slice, whereas a sleeping thread would be
/// woken at once.
void dispatcher::yield(time_point now) {
  std::this_thread::yield();
  if (const time_point after = clock::now(); after - now > slow_yield_time) m_no_yield_until = after + no_yield_time;
}

std::future<void> dispatcher::post(std::function<void()> task) {
  std::packaged_task<void()> packaged{std::move(task)};
  std::future<void> done = packaged.get_future();
  {
    const std::lock_guard lock{m_task_mutex};
    m_tasks.push_back(std::move(packaged));
    m_has_tasks.store(true);
  }
  wake();
  return done;
}

bool dispatcher::open(const std::shared_ptr<client_session>& session) {
  if (m_frozen) return false;
  const common::session_id id = session->identity().id;
  const session_ring* ring = session->transport().ring();
  if (!add_watch(m_poller, session->transport().socket(), id, source::socket) ||
      (ring != nullptr && !add_watch(m_poller, ring->doorbell, id, source::doorbell))) {
    spdlog::warn("refusing process {}: {}", session->identity().pid,
                 common::fail_system("cannot watch it").value().message);
    ::epoll_ctl(m_poller.get(), EPOLL_CTL_DEL, session->transport().socket().get(), nullptr);
    return false;
  }
  session->enter_engine();
  m_sessions.emplace(id, session);
  watch(*session);
  return true;
}

client_session* dispatcher::find(common::session_id session) const {
  const auto found = m_sessions.find(session);
  return found != m_sessions.end() ? found->second.get() : nullptr;
}

std::vector<std::shared_ptr<client_session>> dispatcher::sessions() const {
  std::vector<std::shared_ptr<client_session>> all;
  all.reserve(m_sessions.size());
  for (const auto& [id, session] : m_sessions) all.push_back(session);
  return all;
}

void dispatcher::freeze() {
  m_frozen = true;
  for (const auto& [id, session] : m_sessions) session->freeze();
}

void dispatcher::separate(const internal::Separation& rules) {
  std::vector<program_hash> suspects;
  for (const std::uint64_t each : rules.suspects()) suspects.push_back(program_hash{each});
  if (rules.sends_back()) {
    for (const auto& [id, session] : m_sessions) session->go_back_unless_it_has(suspects);
  }
  m_engine->set_suspects(rules.is_apart() ? std::vector<program_hash>{} : std::move(suspects));
}

void dispatcher::accept(client_session& session, std::string_view entry) {
  if (!session.is_open()) return;
  watch(session);
  if (const auto accepted = session.accept(entry); !accepted) close(session, &accepted.error());
}

void dispatcher::close(client_session& session, const common::error* cause) {
  if (!session.is_open()) return;
  const session_identity identity = session.identity();
  if (cause != nullptr)
    spdlog::warn("ending the session of process {}: {}", identity.pid, common::printable(cause->message));
  ::epoll_ctl(m_poller.get(), EPOLL_CTL_DEL, session.transport().socket().get(), nullptr);
  if (const session_ring* ring = session.transport().ring())
    ::epoll_ctl(m_poller.get(), EPOLL_CTL_DEL, ring->doorbell.get(), nullptr);
  std::erase_if(m_watched, [&](const watched_session& watched) { return watched.session == &session; });
  m_departed_launches += session.usage().launches();
  session.builds().cut_short();
  internal::Report last;
  session.add_news(*last.mutable_usage());
  m_reports->put(std::move(last));
  session.close(cause);
  m_sessions.erase(identity.id);
  review_pool(clock::now(), true);
  m_hooks.on_session_end(identity);
}

void dispatcher::report_when_due(time_point now, bool progressed) {
  if (m_report_at && now >= *m_report_at) {
    m_report_at.reset();
    if (!m_reports->is_backed_up()) report_sessions(false);
  }
  if (!m_report_at && (progressed || m_engine->is_running())) m_report_at = now + report_interval;
}

void dispatcher::report_sessions(bool all) {
  constexpr int sessions_in_a_packet = 1024;
  internal::Report message;
  for (const auto& [id, session] : m_sessions) {
    if (all || session->has_news()) session->add_news(*message.mutable_usage());
    if (message.usage().sessions_size() == sessions_in_a_packet) m_reports->put(std::exchange(message, {}));
  }
  if (message.has_usage()) m_reports->put(std::move(message));
}

void dispatcher::take_census(v1::WorkerUsage& totals) const {
  totals.set_native_queues(static_cast<std::uint32_t>(m_engine->lanes().all().size()));
  totals.set_events(m_engine->pending_nodes());
  totals.set_launches(m_departed_launches);
  for (const auto& [id, session] : m_sessions) totals.set_launches(totals.launches() + session->usage().launches());
}

void dispatcher::stop(std::promise<void>& released) {
  for (const auto& [id, session] : m_sessions) session->leave_engine();
  while (m_engine->is_running()) {
    m_engine->advance(clock::now());
    std::this_thread::sleep_for(1ms);
  }
  m_engine.reset();
  released.set_value();
  for (;;) ::pause();
}

void dispatcher::wake() {
  m_woken.store(true);
  if (m_asleep.load() && m_asleep.exchange(false)) common::ring_doorbell(m_doorbell);
}

void dispatcher::watch(client_session& session) {
  if (std::ranges::find(m_watched, &session, &watched_session::session) == m_watched.end())
    m_watched.push_back({&session, clock::now()});
}

bool dispatcher::run_tasks() {
  if (!m_has_tasks.load()) return false;
  std::vector<std::packaged_task<void()>> tasks;
  {
    const std::lock_guard lock{m_task_mutex};
    tasks.swap(m_tasks);
    m_has_tasks.store(false);
  }
  for (auto& task : tasks) task();
  return true;
}

bool dispatcher::read_rings(time_point now) {
  bool any = false;
  for (std::size_t index = 0; index < m_watched.size();) {
    const common::result<bool> read = m_watched[index].session->read_ring();
    if (!read) {
      close(*m_watched[index].session, &read.error());
      continue;
    }
    if (*read) m_watched[index].last_active = now;
    any |= *read;
    ++index;
  }
  return any;
}

void dispatcher::announce() {
  common::spinning client_spin;
  if (m_policy.spare_cores == 0) {
    // A lone client would only take a core from its own kernel.
    if (m_watched.size() > 1 && may_yield(m_last_progress)) client_spin = {client_yield_time, true};
  } else if (m_watched.size() <= m_policy.spare_cores) {
    client_spin = {client_spin_time, false};
  }
  for (const watched_session& watched : m_watched) {
    watched.session->transport().announce_completions(client_spin);
    m_suspect_context |= watched.session->take_driver_error();
  }
}

void dispatcher::check_device(time_point now) {
  if (const auto holder = m_engine->rules().stuck_holder(); holder && !m_frozen) m_hooks.on_stuck_lease(*holder);
  if (m_suspect_context || (m_engine->is_running() && now - m_last_check >= check_interval)) {
    m_last_check = now;
    const auto stalled_since =
        std::exchange(m_suspect_context, false) ? std::nullopt : std::optional{now - check_interval};
    if (const std::int32_t status = m_engine->lanes().check_context(stalled_since); status != 0) {
      m_hooks.on_lost_context(
          {common::error_code::device_lost,
           fmt::format("{}, most likely from a kernel's stray access", common::driver_status_text(status))});
    }
  }
  if (m_idle_at && !m_engine->is_running() && now >= *m_idle_at) {
    m_idle_at.reset();
    m_hooks.on_idle();
  }
}

/// Releasing memory stalls every launch until the running kernels have ended, so it waits a while for brief ones.
void dispatcher::review_pool(time_point now, bool may_have_freed) {
  if (may_have_freed && !m_pool_review_at) m_pool_review_at = now + pool_keep_time;
  if (!m_pool_review_at || now < *m_pool_review_at) return;
  m_pool_review_at.reset();
  if (!m_driver->has_surplus_memory()) return;
  m_pool_review_at = now + pool_keep_time;
  constexpr int most_postponements = 10;
  if (!m_engine->lanes().would_drain_within(2ms, now) && ++m_postponed_trims <= most_postponements) return;
  m_postponed_trims = 0;
  m_hooks.on_surplus();
}

bool dispatcher::stop_watching(time_point quiet_since) {
  bool all_quiet = true;
  std::erase_if(m_watched, [&](const watched_session& watched) {
    if (watched.last_active > quiet_since) return false;
    const bool quiet = watched.session->transport().stop_watching_ring();
    all_quiet &= quiet;
    return quiet && !watched.session->has_pending_nodes();
  });
  return all_quiet;
}

std::optional<clock::duration> dispatcher::sleep_time(time_point now) const {
  std::optional<clock::duration> limit;
  if (m_engine->is_running()) {
    // An end is seen late by at most a sixteenth of the time that it has been awaited.
    limit = m_policy.calls_back ? check_interval : std::clamp<clock::duration>((now - m_last_progress) / 16, 20us, 1ms);
  } else if (m_idle_at) {
    limit = *m_idle_at - now;
  }
  for (const auto& review : {m_report_at, m_pool_review_at, m_engine->next_review(),
                             m_pins ? m_pins->next_review(*m_engine) : std::nullopt}) {
    if (review) limit = std::min(limit.value_or(clock::duration::max()), *review - now);
  }
  return limit;
}

void dispatcher::sleep(std::optional<clock::duration> limit) {
  m_asleep.store(true);
  if (!m_woken.load()) {
    const auto time = std::max(limit.value_or(0s), clock::duration{});
    const timespec timeout{time / 1s, (time % 1s) / 1ns};
    pollfd poller{m_poller.get(), POLLIN};
    ::ppoll(&poller, 1, limit ? &timeout : nullptr, nullptr);
  }
  m_asleep.store(false);
}

void dispatcher::handle_events() {
  std::array<epoll_event, 64> events{};
  const int count = ::epoll_wait(m_poller.get(), events.data(), events.size(), 0);
  for (const epoll_event& event : std::span{events}.first(static_cast<std::size_t>(std::max(count, 0)))) {
    const auto found = m_sessions.find(common::session_id{event.data.u64 >> 1});
    if (found == m_sessions.end()) continue;
    if (source{event.data.u64 & 1} == source::socket) {
      found->second->read_last_spans();
      close(*found->second, nullptr);
    } else {
      watch(*found->second);
    }
  }
}

}  // namespace clmux::server
