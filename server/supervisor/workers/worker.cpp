#include "server/supervisor/workers/worker.hpp"

#include <spdlog/spdlog.h>

#include "common/base/text.hpp"
#include "common/protocol/tally.hpp"
#include "common/protocol/wire_error.hpp"
#include "server/supervisor/accept/descriptor_budget.hpp"
#include "server/supervisor/log.hpp"

namespace clmux::supervisor {
namespace {

using common::printable;
using common::raw;
using common::result;
using common::session_id;

/// On top of `drain_time`.
constexpr std::chrono::seconds silence_margin{3};
constexpr std::size_t max_departed = 256;

/// On a CPU device a kernel can overwrite a worker's reports, so their text is not trusted.
std::string quote(const std::string& reported) { return printable(reported.substr(0, longest_report_text)); }

bool replace(v1::Limits& limits, const v1::Limits& latest) {
  if (limits.SerializeAsString() == latest.SerializeAsString()) return false;
  limits = latest;
  return true;
}

v1::SessionStatus status_of(const client& newcomer, pid_t worker_pid) {
  v1::SessionStatus status;
  status.set_id(raw(newcomer.session));
  status.set_pid(static_cast<std::uint32_t>(newcomer.who.pid));
  status.set_uid(newcomer.who.uid);
  if (newcomer.who.grant) status.set_grant(newcomer.who.grant->name());
  status.set_name(newcomer.name);
  status.set_label(newcomer.attach.label());
  status.set_device(newcomer.attach.device());
  status.set_worker_pid(static_cast<std::uint32_t>(worker_pid));
  status.set_ring(newcomer.attach.ring());
  status.set_probe(newcomer.attach.probe());
  status.set_moved_because(newcomer.moved_because);
  return status;
}

}  // namespace

const char* backend_name(internal::Backend backend) {
  return backend == internal::BACKEND_OPENCL ? "opencl" : backend == internal::BACKEND_CUDA ? "cuda" : "";
}

result<std::unique_ptr<worker>> worker::start(event_loop& loop, internal::Start settings, observers& watchers,
                                              report_reader on_report, task on_change) {
  auto made = std::make_unique<worker>(loop, settings, watchers, std::move(on_change));
  made->m_on_report = std::move(on_report);
  internal::Order order;
  *order.mutable_start() = std::move(settings);
  const auto proceed = [self = made.get()] {
    self->send_due_orders();
    self->m_on_change();
  };
  const auto read = [self = made.get(), proceed](const internal::Report& report, common::descriptor attachment) {
    self->m_on_report(report, std::move(attachment));
    self->handle(report);
    proceed();
  };
  return worker_process::spawn(loop, std::move(order), {read, proceed}).map([&](auto process) {
    made->m_process = std::move(process);
    return std::move(made);
  });
}

worker::worker(event_loop& loop, const internal::Start& settings, observers& watchers, task on_change)
    : m_loop{loop},
      m_watchers{watchers},
      m_on_change{std::move(on_change)},
      m_meter{watchers.meters[settings.device().index()]},
      m_limits{settings.limits()} {
  if (settings.has_uid()) m_user = settings.uid();
}

void worker::reassign(report_reader on_report, task on_change) {
  m_on_report = std::move(on_report);
  m_on_change = std::move(on_change);
  m_started_at = common::clock::now();
  if (m_ready_at) m_ready_at = m_started_at;
}

void worker::handle(const internal::Report& report) {
  switch (report.report_case()) {
    case internal::Report::kReady:
      if (m_ready_at) return;
      m_ready_at = common::clock::now();
      m_confinement = report.ready();
      m_backend.set_backend(report.backend().backend());
      m_backend.set_why_not_cuda(report.backend().why_not_cuda().substr(0, longest_report_text));
      return;
    case internal::Report::kFailed:
      m_failure = common::from_wire(report.failed()).value();
      m_work_at_failure = work_in_driver();
      return m_process->stop();
    case internal::Report::kSessionEnded: return close_account(session_id{report.session_ended()});
    case internal::Report::kSessionMoved:
      if (account* open = find_account(report.session_moved())) open->has_moved = true;
      return;
    case internal::Report::kCensus: m_census = report.census(); return;
    case internal::Report::kUsage: return charge(report.usage());
    case internal::Report::kSpans:
      if (const account* open = find_account(report.spans().session()))
        m_watchers.traces.add(open->as_recordable(), report.spans().list());
      return;
    case internal::Report::kPending:
      if (account* open = find_account(report.pending().question().session())) open->pending_report = report.pending();
      return;
    case internal::Report::kRetiring:
      if (!m_retirement) spdlog::warn("worker {} is being replaced: {}", pid(), quote(report.retiring()));
      return note_retirement(report.retiring());
    default: return;
  }
}

result<> worker::adopt(const client& newcomer, const limit_policy& limits, ledgers& memory) {
  const uid_t user = newcomer.who.uid;
  if (!m_lines.contains(user)) {
    auto line = memory.take_line(user);
    if (!line) return common::pass_on(line);
    m_lines.emplace(user, std::move(*line));
  }
  const ledger_line& line = *m_lines.at(user);
  account opened{holder_of(newcomer), status_of(newcomer, pid()), newcomer.missed_workers, newcomer.attach.tag()};
  opened.grant = newcomer.who.grant;
  opened.tracing = m_watchers.traces.wanted_for(opened.as_recordable());
  opened.status.set_backend(backend_name(m_backend.backend()));
  *opened.status.mutable_limits() = limits.of(opened.holder);

  internal::Order order;
  internal::Adopt& adoption = *order.mutable_adopt();
  adoption.set_session(raw(newcomer.session));
  adoption.set_pid(opened.status.pid());
  adoption.set_uid(user);
  adoption.set_version(newcomer.version);
  *adoption.mutable_attach() = newcomer.attach;
  *adoption.mutable_limits() = opened.status.limits();
  adoption.set_ledger_line(line.number());
  adoption.set_name(newcomer.name);
  adoption.set_tracing(opened.tracing);
  std::vector descriptors{newcomer.connection.get(), line.segment().get()};
  for (const common::descriptor& each : newcomer.attachments) descriptors.push_back(each.get());
  return m_process->send(order, descriptors).map([&] {
    spdlog::debug("session {}: process {} ({}) of user {} joins worker {}", raw(newcomer.session), newcomer.who.pid,
                  printable(newcomer.name), user, pid());
    m_sessions.emplace(newcomer.session, std::move(opened));
  });
}

worker::account* worker::find_account(std::uint64_t session) {
  const auto found = m_sessions.find(session_id{session});
  return found != m_sessions.end() ? &found->second : nullptr;
}

void worker::charge(const internal::Usage& news) {
  const auto growth = [](const account& open, const v1::SessionUsage& usage) {
    return usage.device_time_ns() - std::min(open.claimed_ns, usage.device_time_ns());
  };
  std::uint64_t busy_ns = 0;
  for (const auto& [session, usage] : news.sessions()) {
    if (const account* open = find_account(session)) busy_ns += growth(*open, usage);
  }
  // Bounded, since a CPU's kernel can forge the report.
  constexpr std::uint64_t most_ns = std::uint64_t{1} << 53;
  const double part = m_meter.note(pid(), std::chrono::nanoseconds{std::min(busy_ns, most_ns)}, common::clock::now());
  for (const auto& [session, usage] : news.sessions()) {
    account* open = find_account(session);
    if (open == nullptr) continue;
    const double more_ns = part * static_cast<double>(std::min(growth(*open, usage), most_ns));
    v1::SessionUsage charged = usage;
    charged.set_device_time_ns(open->status.usage().device_time_ns() + static_cast<std::uint64_t>(more_ns));
    open->claimed_ns = usage.device_time_ns();
    charge(*open, charged);
  }
}

void worker::charge(account& open, const v1::SessionUsage& latest) {
  v1::Tally more;
  if (!open.status.has_usage()) more.set_sessions(1);
  common::add_growth(more, open.status.usage(), latest);
  m_watchers.books.charge(open.status, more);
  m_watchers.traces.note_device_time(open.as_recordable(), more.device_time_ns(), [this](const peer& viewer) {
    return std::any_of(m_sessions.begin(), m_sessions.end(), [&](const auto& each) {
      return each.second.tracing != internal::TRACING_OFF &&
             m_watchers.traces.covers(viewer, each.second.as_recordable());
    });
  });
  *open.status.mutable_usage() = latest;
}

void worker::settle(account& ended, std::string_view ending) {
  if (!ended.status.has_usage()) charge(ended, {});
  log_session_end(ended.status, ending, common::now_ns() - common::to_nanoseconds(ended.opened_at));
}

void worker::close_account(session_id session) {
  auto closed = m_sessions.extract(session);
  if (!closed) return;
  settle(closed.mapped(), closed.mapped().has_moved ? "moved" : "ended");
  m_due_limits.erase(session);
  m_due_endings.erase(session);
  m_due_tracing.erase(session);
  m_due_questions.erase(session);
  m_departed.push_back(std::move(closed.mapped().status));
  if (m_departed.size() > max_departed) m_departed.pop_front();
}

bool worker::update_limits(const limit_policy& limits) {
  if (!is_staying()) return false;
  if (replace(m_limits, limits.of({}))) m_due_limits.insert(session_id{});
  for (auto& [session, open] : m_sessions) {
    if (replace(*open.status.mutable_limits(), limits.of(open.holder))) m_due_limits.insert(session);
  }
  const bool changed = !m_due_limits.empty();
  send_due_orders();
  return changed;
}

bool worker::update_tracing() {
  for (auto& [session, open] : m_sessions) {
    const internal::Tracing wanted = m_watchers.traces.wanted_for(open.as_recordable());
    if (std::exchange(open.tracing, wanted) != wanted) m_due_tracing.insert(session);
  }
  const bool changed = !m_due_tracing.empty();
  send_due_orders();
  return changed;
}

void worker::separate(const internal::Separation& rules) {
  if (rules.SerializeAsString() == m_separation.SerializeAsString()) return;
  m_separation = rules;
  m_is_separation_due = true;
  send_due_orders();
}

void worker::ask(session_id session, std::uint64_t number) {
  m_due_questions[session] = number;
  send_due_orders();
}

void worker::end_session(session_id session, common::error cause) {
  m_due_endings.emplace(session, std::move(cause));
  send_due_orders();
}

void worker::answer(std::uint64_t request, reply given) {
  m_due_answers.emplace(request, std::move(given));
  send_due_orders();
}

bool worker::send_answer(std::uint64_t request, const reply& given) {
  internal::Order order;
  order.mutable_answer()->set_number(request);
  if (!given) common::to_wire(given.error(), *order.mutable_answer()->mutable_error());
  if (!given || !given->file) return m_process->send(order).has_value();
  *order.mutable_answer()->mutable_slab() = given->slab;
  const auto sent = m_process->send(order, std::array{given->file->get()});
  if (sent || failed_as(sent, common::condition::would_block)) return sent.has_value();
  return send_answer(request, common::fail(common::error_code::limit_exceeded,
                                           "the clmux daemon {} to its worker: try again", sent.error().message));
}

void worker::ask_census(std::uint64_t number) {
  m_due_census = number;
  send_due_orders();
}

void worker::send_due_orders() {
  if (!m_ready_at || !m_process->is_connected()) return;
  internal::Order order;
  if (m_is_separation_due) {
    *order.mutable_separation() = m_separation;
    if (!m_process->send(order)) return;
    m_is_separation_due = false;
  }
  for (; !m_due_limits.empty(); m_due_limits.erase(m_due_limits.begin())) {
    const session_id session = *m_due_limits.begin();
    order.mutable_set_limits()->set_session(raw(session));
    *order.mutable_set_limits()->mutable_limits() =
        session == session_id{} ? m_limits : m_sessions.at(session).status.limits();
    if (!m_process->send(order)) return;
  }
  for (; !m_due_endings.empty(); m_due_endings.erase(m_due_endings.begin())) {
    const auto& [session, cause] = *m_due_endings.begin();
    order.mutable_end_session()->set_session(raw(session));
    common::to_wire(cause, *order.mutable_end_session()->mutable_cause());
    if (!m_process->send(order)) return;
  }
  for (; !m_due_tracing.empty(); m_due_tracing.erase(m_due_tracing.begin())) {
    order.mutable_set_tracing()->set_session(raw(*m_due_tracing.begin()));
    order.mutable_set_tracing()->set_tracing(m_sessions.at(*m_due_tracing.begin()).tracing);
    if (!m_process->send(order)) return;
  }
  for (; !m_due_questions.empty(); m_due_questions.erase(m_due_questions.begin())) {
    order.mutable_question()->set_session(raw(m_due_questions.begin()->first));
    order.mutable_question()->set_number(m_due_questions.begin()->second);
    if (!m_process->send(order)) return;
  }
  for (; !m_due_answers.empty(); m_due_answers.erase(m_due_answers.begin())) {
    if (!send_answer(m_due_answers.begin()->first, m_due_answers.begin()->second)) return;
  }
  if (m_due_census) {
    order.set_take_census(*m_due_census);
    if (!m_process->send(order)) return;
    m_due_census.reset();
  }
  if (m_due_retirement) {
    order.set_retire(*m_due_retirement);
    if (m_process->send(order)) m_due_retirement.reset();
  }
}

void worker::retire(const std::string& reason) {
  if (!is_staying()) return;
  if (!m_ready_at) return dismiss();
  m_due_retirement = reason;
  note_retirement(reason);
  send_due_orders();
}

void worker::note_retirement(const std::string& reason) {
  if (!m_retirement) m_retirement = quote(reason);
  const auto allowed = std::chrono::milliseconds{m_limits.drain_time()} + silence_margin;
  m_silence = m_loop.after(allowed, [this, allowed] {
    kill(fmt::format("was killed after {} of silence",
                     quantity_text(static_cast<std::uint64_t>(allowed.count()), any_time)));
  });
}

void worker::dismiss() {
  if (is_staying()) m_dismissed = true;
  m_process->stop();
}

void worker::kill(std::string why) {
  if (!m_killed_for) m_killed_for = std::move(why);
  m_process->kill();
}

std::vector<piece_of_work> worker::work_in_driver() const {
  std::vector<piece_of_work> work = read_work(m_process->activity());
  for (piece_of_work& each : work) {
    if (m_user) each.source.uid = *m_user;
    // The supervisor's own records are used, since a kernel's stray store cannot have changed them.
    const auto open = m_sessions.find(each.source.session);
    const auto closed = std::find_if(m_departed.begin(), m_departed.end(), [&](const v1::SessionStatus& status) {
      return status.id() == raw(each.source.session);
    });
    if (open == m_sessions.end() && closed == m_departed.end()) continue;
    const v1::SessionStatus& owner = open != m_sessions.end() ? open->second.status : *closed;
    each.source.pid = owner.pid();
    each.source.uid = owner.uid();
    each.process_name = owner.name();
  }
  return work;
}

std::string worker::ending_text(const departure& left) const {
  if (m_failure)
    return fmt::format("{} ({})", m_ready_at ? "lost its context" : "could not open it", quote(m_failure->message));
  if (left.how == departure::manner::handed_over) return "left because " + *m_retirement;
  const std::string& exit = m_killed_for && left.exit.signalled ? *m_killed_for : left.exit.text;
  if (m_retirement) return fmt::format("was leaving because {}, and {}", *m_retirement, exit);
  return m_dismissed ? "was asked to stop, and " + exit : exit;
}

std::vector<client> worker::take_back_unserved() {
  std::vector<client> unserved;
  internal::Order order;
  while (auto descriptors = m_process->take_unread(order)) {
    const internal::Adopt& adoption = order.adopt();
    const auto closed = m_sessions.extract(session_id{adoption.session()});
    if (!closed || descriptors->empty()) continue;
    const process_id& process = closed.mapped().holder.process.value();
    caller from{std::move(descriptors->front()), {process.pid, adoption.uid()}, {}, adoption.version()};
    from.who.grant = closed.mapped().grant;
    if (adoption.attach().ring()) from.attachments.push_back(std::move(descriptors->back()));
    if (!may_keep(from.connection, claim::returning_client)) {
      from.refuse(descriptor_shortage());
      continue;
    }
    unserved.push_back({std::move(from), adoption.attach(), closed.key(), process, adoption.name(),
                        closed.mapped().missed_workers + 1, closed.mapped().status.moved_because()});
  }
  return unserved;
}

std::optional<worker::departure> worker::reap() {
  auto exit = m_process->reap();
  if (!exit) return std::nullopt;
  departure left{.exit = std::move(*exit), .cause = m_failure, .unserved = take_back_unserved()};
  if (m_dismissed) left.how = departure::manner::dismissed;
  if (m_retirement && left.exit.clean && !m_failure) left.how = departure::manner::handed_over;

  left.record.worker = pid();
  left.record.ending = ending_text(left);
  if (left.how == departure::manner::failed) {
    left.record.work = m_work_at_failure.empty() ? work_in_driver() : m_work_at_failure;
  }
  for (const auto& [user, line] : m_lines) left.record.users.insert(user);
  for (auto& [session, open] : m_sessions) {
    const bool moved = left.how == departure::manner::handed_over || open.has_moved;
    settle(open, moved ? "moved" : "lost");
    if (!moved) m_watchers.traces.cut_short(open.as_recordable());
    // A worker that is failing may not have noticed that a client had gone.
    const process_id& process = open.holder.process.value();
    if (open.has_moved || process.has_exited()) continue;
    left.record.clients.insert(process.pid);
    left.sessions.push_back(open.holder);
    const auto kernel = std::ranges::find_if(left.record.work, [&, id = session](const piece_of_work& work) {
      return work.source.session == id && work.source.program != server::program_hash{};
    });
    if (kernel != left.record.work.end()) left.running.emplace_back(open.holder, kernel->source.program);
  }
  return left;
}

}  // namespace clmux::supervisor
