#include "server/supervisor/worker_pool.hpp"

#include <unistd.h>

#include <algorithm>

#include <spdlog/spdlog.h>

#include "common/packet_socket.hpp"
#include "common/text.hpp"
#include "common/wire_error.hpp"

namespace clmux::supervisor {
namespace {

using common::error_code;
using common::printable;
using common::raw;
using common::session_id;

constexpr std::chrono::seconds start_time{90};
constexpr std::chrono::seconds census_time{2};

common::result<> send_adoption(worker_process& process, session_id session, const client& newcomer,
                               const v1::Limits& limits, const ledger_line& line) {
  internal::Order order;
  internal::Adopt& adopt = *order.mutable_adopt();
  adopt.set_session(raw(session));
  adopt.set_pid(static_cast<std::uint32_t>(newcomer.pid));
  adopt.set_uid(newcomer.uid);
  adopt.set_version(newcomer.version);
  *adopt.mutable_attach() = newcomer.attach;
  *adopt.mutable_limits() = limits;
  adopt.set_ledger_line(line.number());
  adopt.set_name(newcomer.name);
  std::vector descriptors{newcomer.connection.get(), line.segment().get()};
  for (const common::descriptor& each : newcomer.attachments) descriptors.push_back(each.get());
  return process.send(order, descriptors);
}

v1::SessionStatus open_account(session_id session, const client& newcomer, pid_t worker_pid) {
  spdlog::debug("session {}: process {} ({}) of user {} joins worker {}", raw(session), newcomer.pid,
                printable(newcomer.name), newcomer.uid, worker_pid);
  v1::SessionStatus account;
  account.set_id(raw(session));
  account.set_pid(static_cast<std::uint32_t>(newcomer.pid));
  account.set_uid(newcomer.uid);
  account.set_name(newcomer.name);
  account.set_label(newcomer.attach.label());
  account.set_device(newcomer.attach.device());
  account.set_worker_pid(static_cast<std::uint32_t>(worker_pid));
  account.set_ring(newcomer.attach.ring());
  return account;
}

}  // namespace

void client::answer(v1::Welcome welcome, std::span<const int> descriptors) const {
  welcome.set_version(version);
  const auto sent = common::send_packet(connection, welcome, common::blocking::no, descriptors);
  if (!sent) spdlog::debug("process {} got no answer: {}", pid, sent.error().message);
}

void client::refuse(const common::error& cause) const {
  spdlog::debug("refused process {}: {}", pid, printable(cause.message));
  v1::Welcome welcome;
  common::to_wire(cause, *welcome.mutable_error());
  answer(std::move(welcome));
}

void worker_pool::worker::dismiss() {
  dismissed = true;
  process->stop();
}

void worker_pool::attach(client newcomer) {
  const session_id session{++m_last_session};
  domain_key key{.device = newcomer.attach.device()};
  const isolation domains = m_plans.at(key.device).domains;
  if (domains != isolation::shared) {
    key.uid = newcomer.uid;
    key.label = newcomer.attach.label();
  }
  if (domains == isolation::session) key.session = session;

  domain& home = m_domains[key];
  home.key = key;
  home.waiting.emplace_back(session, std::move(newcomer));
  if (!home.patience) home.patience = m_loop.after(start_time, [this, &home] { give_up_waiting(home); });
  if (home.current) return send_orders(home);
  start_worker(home);
  if (!home.current) m_domains.erase(key);
}

void worker_pool::start_worker(domain& home) {
  internal::Order order;
  *order.mutable_start() = m_plans.at(home.key.device).start;
  if (home.key.uid) order.mutable_start()->set_uid(*home.key.uid);
  auto process = worker_process::spawn(
      m_loop, std::move(order),
      {.on_report = [this, &home](const internal::Report& report) { handle_report(home, report); },
       .on_room = [this, &home] { send_orders(home); }});
  if (!process) {
    const auto cause = fmt::format("cannot start a worker for {}: {}", device_text(home), process.error().message);
    spdlog::error(cause);
    return refuse_waiting(home, {error_code::runtime, "the clmux daemon " + cause});
  }
  spdlog::info("started worker {} for {}", (*process)->pid(), device_text(home));
  home.current = worker{.process = std::move(*process)};
}

void worker_pool::handle_report(domain& home, const internal::Report& report) {
  worker& sender = home.current.value();
  switch (report.report_case()) {
    case internal::Report::kReady: sender.ready = true; return send_orders(home);
    case internal::Report::kFailed: {
      const common::error cause = common::from_wire(report.failed()).value();
      spdlog::error("worker {} cannot open {}: {}", sender.process->pid(), device_text(home), printable(cause.message));
      refuse_waiting(home, cause);
      return sender.dismiss();
    }
    case internal::Report::kSessionEnded:
      spdlog::debug("session {} has ended", report.session_ended());
      sender.sessions.erase(session_id{report.session_ended()});
      return watch_idleness(home);
    case internal::Report::kCensus: sender.census = report.census(); return finish_answered_censuses();
    default: return;
  }
}

void worker_pool::send_orders(domain& home) {
  worker& target = home.current.value();
  if (!target.is_serving()) return;
  if (!home.waiting.empty()) target.idle_timer = {};
  while (!home.waiting.empty()) {
    const auto& [session, newcomer] = home.waiting.front();
    auto& line = target.lines[newcomer.uid];
    common::result<> sent;
    if (!line) sent = m_ledgers.take_line(newcomer.uid).map([&](auto taken) { line = std::move(taken); });
    if (sent)
      sent = send_adoption(*target.process, session, newcomer, m_plans.at(home.key.device).start.limits(), *line);
    if (sent) {
      target.sessions.emplace(session, open_account(session, newcomer, target.process->pid()));
    } else if (sent.error().system_code == EAGAIN || !target.is_serving()) {
      return;  // The client waits on, for room or for the next worker.
    } else {
      newcomer.refuse({error_code::limit_exceeded,
                       fmt::format("the clmux daemon cannot reach its worker ({}): try again", sent.error().message)});
    }
    home.waiting.pop_front();
  }
  home.patience = {};
  if (!m_censuses.empty() && target.census_asked < m_last_census) {
    internal::Order order;
    order.set_take_census(m_last_census);
    if (target.process->send(order)) target.census_asked = m_last_census;
  }
  watch_idleness(home);
}

void worker_pool::watch_idleness(domain& home) {
  worker& target = home.current.value();
  if (!target.sessions.empty() || !home.waiting.empty()) {
    target.idle_timer = {};
  } else if (home.key.session != session_id{}) {
    target.dismiss();
  } else if (!target.idle_timer) {
    target.idle_timer = m_loop.after(m_idle_timeout, [&target] { target.dismiss(); });
  }
}

void worker_pool::give_up_waiting(domain& home) {
  worker& late = home.current.value();
  const auto cause = fmt::format("the worker for {} was not ready in {} s: check the device and its driver",
                                 device_text(home), start_time.count());
  spdlog::error(cause);
  refuse_waiting(home, {error_code::device_lost, cause});
  if (late.sessions.empty()) late.dismiss();
}

void worker_pool::refuse_waiting(domain& home, const common::error& cause) {
  for (const auto& each : home.waiting) each.second.refuse(cause);
  home.waiting.clear();
  home.patience = {};
}

void worker_pool::reap() {
  for (auto at = m_domains.begin(); at != m_domains.end();) {
    domain& home = at->second;
    if (const auto ending = home.current.value().process->reap()) handle_exit(home, *ending);
    at = home.current ? std::next(at) : m_domains.erase(at);
  }
  finish_answered_censuses();
}

void worker_pool::handle_exit(domain& home, const worker_process::ending& ending) {
  const worker& gone = home.current.value();
  if (gone.dismissed) {
    spdlog::log(ending.clean || !gone.ready ? spdlog::level::info : spdlog::level::warn,
                "worker {} for {} was asked to stop, and {}", gone.process->pid(), device_text(home), ending.text);
  } else {
    spdlog::error("worker {} for {} {}; sessions lost: {}", gone.process->pid(), device_text(home), ending.text,
                  gone.sessions.size());
    if (!gone.ready) {
      refuse_waiting(home, {error_code::device_lost,
                            fmt::format("the worker for {} {} while opening it: see the daemon's log, and check the "
                                        "device's driver",
                                        device_text(home), ending.text)});
    }
  }
  home.current.reset();
  if (!home.waiting.empty()) start_worker(home);
}

void worker_pool::stop() {
  for (auto& [key, home] : m_domains) {
    refuse_waiting(home, {error_code::daemon_unavailable, "the clmux daemon is stopping: try again once it is back"});
    home.current.value().dismiss();
  }
  finish_answered_censuses();
}

std::string worker_pool::device_text(const domain& home) const {
  return fmt::format("device {} ({})", home.key.device, printable(m_plans.at(home.key.device).start.device().name()));
}

std::size_t worker_pool::session_count() const {
  std::size_t count = 0;
  for (const auto& [key, home] : m_domains) count += home.current.value().sessions.size();
  return count;
}

std::size_t worker_pool::worker_count() const { return m_domains.size(); }

void worker_pool::take_census(uid_t viewer, std::function<void(const v1::Status&)> deliver) {
  const std::uint64_t number = ++m_last_census;
  m_censuses.emplace(number, census_request{viewer, std::move(deliver),
                                            m_loop.after(census_time, [this, number] { finish_census(number); })});
  for (auto& [key, home] : m_domains) send_orders(home);
  finish_answered_censuses();
}

void worker_pool::finish_answered_censuses() {
  // An answer to a later census serves every earlier one.
  std::uint64_t answered = m_last_census;
  for (const auto& [key, home] : m_domains) {
    if (home.current && home.current->is_serving()) answered = std::min(answered, home.current->census.number());
  }
  while (!m_censuses.empty() && m_censuses.begin()->first <= answered) finish_census(m_censuses.begin()->first);
}

void worker_pool::finish_census(std::uint64_t number) {
  const census_request request = std::move(m_censuses.extract(number).mapped());
  const auto may_see = [&](uid_t owner) {
    return request.viewer == owner || request.viewer == 0 || request.viewer == ::geteuid();
  };
  v1::Status status;
  for (const auto& [key, home] : m_domains) {
    if (key.uid && !may_see(*key.uid)) continue;
    const worker& counted = home.current.value();
    v1::WorkerStatus& entry = *status.add_workers();
    entry.set_pid(static_cast<std::uint32_t>(counted.process->pid()));
    entry.set_device(key.device);
    if (key.uid) entry.set_uid(*key.uid);
    entry.set_label(key.label);
    entry.set_responding(counted.census.number() >= number);
    if (entry.responding()) *entry.mutable_usage() = counted.census.worker();
    for (const auto& [session, account] : counted.sessions) {
      if (!may_see(account.uid())) continue;
      v1::SessionStatus& line = *status.add_sessions() = account;
      const auto usage = counted.census.sessions().find(raw(session));
      if (entry.responding() && usage != counted.census.sessions().end()) *line.mutable_usage() = usage->second;
    }
  }
  std::sort(status.mutable_sessions()->pointer_begin(), status.mutable_sessions()->pointer_end(),
            [](const auto* left, const auto* right) { return left->id() < right->id(); });
  request.deliver(status);
}

}  // namespace clmux::supervisor
