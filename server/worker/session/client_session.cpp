#include "server/worker/session/client_session.hpp"

#include <spdlog/spdlog.h>

#include "common/base/driver_status.hpp"
#include "common/base/text.hpp"
#include "common/protocol/constants.hpp"

namespace clmux::server {
namespace {

/// The most printf text that waits for a client to collect it.
constexpr std::size_t max_output = std::size_t{32} << 20;

std::string job_text(const job& node) {
  const auto* launch = std::get_if<launch_command>(&node.work);
  const std::string kind = launch != nullptr  ? "kernel '" + launch->signature().name() + "'"
                           : node.is_replay() ? "a replay"
                                              : "a memory command";
  return common::printable(node.name.empty() ? kind : "'" + node.name + "'");
}

bool can_use_variables(const built_program& program) {
  return program.has_variables && (program.obstacles.empty() || std::ranges::count(program.obstacles, "") != 0);
}

}  // namespace

client_session::client_session(session_terms terms, const v1::Device& device, engine& runner, report_queue& reports,
                               mover move)
    : m_identity{std::move(terms.identity)},
      m_transport{std::move(terms.socket), std::move(terms.ring), terms.version},
      m_ledger{std::move(terms.ledger)},
      m_limits{std::move(terms.limits)},
      m_engine{&runner},
      m_reports{&reports},
      m_move{std::move(move)},
      m_entries{m_identity.id,
                m_objects,
                device,
                runner,
                [this](const v1::Entry& note) { read_note(note); },
                progress_writer{std::move(terms.progress)}},
      m_monitor{m_identity.id, terms.tracing, reports} {
  if (m_transport.ring() != nullptr && terms.version >= 2) m_objects.spares.open(m_transport.ring()->layout());
}

v1::Limits client_session::limits() const {
  const std::lock_guard lock{m_limits_mutex};
  return m_limits;
}

void client_session::set_limits(const v1::Limits& limits) {
  const std::lock_guard lock{m_limits_mutex};
  m_limits = limits;
}

void client_session::apply_limits() {
  if (!m_running) return;
  const v1::Limits current = limits();
  m_engine->set_weight(m_identity.id, current.weight());
  m_engine->set_priority(m_identity.id, static_cast<wire::priority>(current.priority()));
  m_engine->time_kernels(m_identity.id, current.kernel_time() != 0);
  review_spares();
}

void client_session::review_spares() {
  const v1::Limits current = limits();
  const auto is_near = [](std::uint64_t limit, auto held) { return limit != 0 && held() > limit / 4; };
  m_objects.spares.refuse(is_near(current.session_memory(), [&] { return m_objects.buffer_bytes.value(); }) ||
                          is_near(current.user_memory(), [&] { return m_ledger->total(); }) ||
                          m_objects.count() + common::spare_slots > current.session_objects());
}

std::string client_session::take_output() {
  const std::lock_guard lock{m_output_mutex};
  return std::exchange(m_output, {});
}

common::result<> client_session::accept(std::string_view entry) {
  if (!m_running) return {};
  if (m_transport.has_overrun_window())
    return common::fail(common::error_code::invalid, "the client has left more than a window of completions unread");
  m_has_news = true;
  m_has_had_entries = true;
  return m_entries.accept(entry);
}

common::result<bool> client_session::read_ring() {
  return m_transport.read_ring([this](std::string_view entry) { return accept(entry); });
}

void client_session::await_lease(std::promise<bool> granted) {
  m_lease_requests.push_back(std::move(granted));
  if (m_running) {
    m_engine->request_lease(m_identity.id, common::clock::now());
  } else {
    answer_lease_requests(false);
  }
}

void client_session::freeze() {
  if (m_running && !std::exchange(m_frozen, true)) m_engine->freeze(m_identity.id);
}

std::optional<sealed_session> client_session::seal() {
  if (!m_running) return std::nullopt;
  const bool is_lost = has_lease();
  m_objects.spares.take_back();
  sealed_session state{.buffers = with_contents(m_objects.buffers.close())};
  describe_progress(state.handover);
  leave_engine();
  return is_lost ? std::nullopt : std::optional{std::move(state)};
}

buffer_table::contents client_session::device_buffers() {
  m_objects.spares.take_back();
  return with_contents(m_objects.buffers.all());
}

buffer_table::contents client_session::with_contents(buffer_table::contents buffers) const {
  std::erase_if(buffers, [&](const auto& entry) {
    const device_buffer& buffer = *entry.second;
    return buffer.cleared_for == nullptr || *buffer.cleared_for != m_identity.id ||
           buffer.clearing != common::node_id{};
  });
  return buffers;
}

void client_session::describe_progress(v1::Handover& handover) {
  for (const common::node_id node : m_engine->enqueued(m_identity.id)) {
    if (!is_internal(node)) handover.add_abandoned()->set_node(common::raw(node));
  }
  m_transport.keep_completions(handover);
  handover.set_variables_untouched(!may_have_used_variables());
}

bool client_session::may_have_used_variables() {
  return m_has_used_programs && std::ranges::any_of(m_objects.programs.all(),
                                                    [](const auto& entry) { return can_use_variables(*entry.second); });
}

common::result<> client_session::hand_over(v1::Handover handover, const common::descriptor& contents) {
  describe_progress(handover);
  handover.set_output(take_output());
  if (auto sent = m_transport.send_handover(handover, contents); !sent) {
    on_output(handover.output());
    return sent;
  }
  m_move_stage = move_stage::handed_over;
  // Before its names are released, so that the supervisor keeps them for it.
  internal::Report message;
  message.set_session_moved(common::raw(m_identity.id));
  m_reports->put(std::move(message));
  leave_engine();
  return {};
}

void client_session::stay(internal::Move::Cause cause, v1::Outcome outcome) {
  m_move_stage = move_stage::none;
  internal::Report message;
  message.set_session_stays(common::raw(m_identity.id));
  m_reports->put(std::move(message));
  if (std::exchange(m_frozen, false)) m_engine->thaw(m_identity.id);
  if (cause == internal::Move::CAUSE_OBSTACLE) m_engine->refuse_obstructed(m_identity.id, outcome);
  if (cause == internal::Move::CAUSE_SUSPECT) m_engine->tolerate(m_identity.id);
  m_engine->stay(m_identity.id);
}

void client_session::on_obstacle(const launch_command& launch) {
  const std::string kernel = launch.signature().name().substr(0, common::max_name_size);
  if (!has_obstacle(launch)) {
    return ask_to_move(internal::Move::CAUSE_SUSPECT, fmt::format("kernel '{}' is suspected of a crash", kernel),
                       launch.program->hash);
  }
  ask_to_move(internal::Move::CAUSE_OBSTACLE,
              fmt::format("kernel '{}' {}", kernel,
                          launch.program->obstacle_to(launch.kernel).substr(0, common::max_name_size)));
}

void client_session::on_holding_up() {
  ask_to_move(internal::Move::CAUSE_LONG_KERNELS, "its long kernels were holding up other processes' brief ones");
}

void client_session::go_back_unless_it_has(std::span<const program_hash> suspects) {
  const auto is_suspect = [&](const auto& entry) { return std::ranges::count(suspects, entry.second->hash) != 0; };
  if (m_running && std::ranges::none_of(m_objects.programs.all(), is_suspect))
    ask_to_move(internal::Move::CAUSE_CLEARED, "its program is no longer suspected of a crash");
}

void client_session::ask_to_move(internal::Move::Cause cause, std::string reason, program_hash suspect) {
  if (m_move_stage != move_stage::none) return;
  m_move_stage = move_stage::begun;
  internal::Move wanted;
  wanted.set_cause(cause);
  wanted.set_reason(std::move(reason));
  wanted.set_program(common::raw(suspect));
  m_move(std::move(wanted));
}

void client_session::send_handover(v1::Handover& handover, const common::descriptor& contents) {
  handover.set_output(take_output());
  const auto sent = m_transport.send_handover(handover, contents);
  if (!sent && !failed_as(sent, common::condition::hung_up))
    spdlog::warn("process {} gets no handover: {}", m_identity.pid, sent.error().message);
  // A client that is still making its objects again ignores the handover, and claims its slabs once more.
  if (!sent || !handover.complete() || !m_has_had_entries) return;
  internal::Report message;
  message.set_slabs_saved(common::raw(m_identity.id));
  m_reports->put(std::move(message));
}

void client_session::close(const common::error* cause) {
  m_open = false;
  // A client that is still alive must be told why, or it would take the closed socket to mean that the worker has
  // exited.
  const common::error broken{common::error_code::device_lost, "its connection broke"};
  if (cause == nullptr) cause = &broken;
  m_transport.close(m_move_stage == move_stage::handed_over ? nullptr : cause);
  leave_engine();
}

void client_session::enter_engine() {
  m_engine->open_session(m_identity.as_activity(), *this);
  m_running = true;
  apply_limits();
  apply_tracing();
}

void client_session::leave_engine() {
  if (std::exchange(m_running, false)) {
    m_monitor.set_device_time(m_engine->device_time_ns(m_identity.id));
    m_engine->close_session(m_identity.id);
  }
  m_objects.close();
  answer_lease_requests(false);
}

void client_session::on_start(const job& started) {
  if (started.is_replay() || std::holds_alternative<launch_command>(started.work)) note_program_use();
  m_entries.node_started(started);
}

void client_session::on_end(const job& ended, const common::completion_record& record) {
  m_has_news = true;
  m_monitor.record(ended, record);
  if (record.outcome == v1::OUTCOME_DRIVER_ERROR || record.outcome == v1::OUTCOME_REFUSED) {
    m_driver_error = true;
    spdlog::info("{} of process {} failed: {}", job_text(ended), m_identity.pid,
                 common::driver_status_text(record.driver_status));
  }
  m_entries.node_ended(ended, record.outcome == v1::OUTCOME_SUCCEEDED);
  if (!is_internal(ended.id)) m_transport.complete(record, ended.profiled);
}

void client_session::on_output(std::string_view text) {
  const std::lock_guard lock{m_output_mutex};
  m_output += text.substr(0, max_output - m_output.size());
}

void client_session::answer_lease_requests(bool granted) {
  for (std::promise<bool>& request : m_lease_requests) request.set_value(granted);
  m_lease_requests.clear();
}

v1::SessionUsage client_session::usage() const {
  v1::SessionUsage usage = m_monitor.totals();
  const spare_buffers::totals spare = m_objects.spares.total();
  // Another thread may take spares back between these.
  const auto less = [](std::uint64_t all, std::uint64_t part) { return all - std::min(all, part); };
  usage.set_buffers(less(m_objects.buffers.size(), spare.count));
  usage.set_buffer_bytes(less(m_objects.buffer_bytes.value(), spare.bytes));
  usage.set_programs(m_objects.programs.size());
  m_builds.add_to(usage);
  usage.set_pending(m_entries.pending());
  if (m_running) usage.set_device_time_ns(m_engine->device_time_ns(m_identity.id));
  usage.set_holds_lease(m_engine->rules().holds_lease(m_identity.id));
  return usage;
}

void client_session::add_news(internal::Usage& news) {
  m_has_news = false;
  review_spares();
  m_monitor.report_spans(m_builds.take_spans());
  (*news.mutable_sessions())[common::raw(m_identity.id)] = usage();
}

void client_session::apply_tracing() {
  m_builds.keep_spans(m_monitor.is_traced());
  if (m_running)
    m_engine->trace(m_identity.id, m_monitor.is_traced(), m_monitor.tracing() == internal::TRACING_PROFILED);
}

void client_session::set_tracing(internal::Tracing tracing) {
  m_monitor.set_tracing(tracing);
  apply_tracing();
  v1::Notice notice;
  notice.set_traced(m_monitor.is_traced());
  m_transport.offer_notice(notice);
}

void client_session::read_last_spans() {
  constexpr int passes_over_a_full_ring = 512;
  if (!m_monitor.is_traced()) return;
  for (int pass = 0; pass < passes_over_a_full_ring && read_ring().value_or(false); ++pass) continue;
}

void client_session::ask(std::uint64_t question) {
  m_question = question;
  report_pending(nullptr);
  v1::Notice notice;
  notice.set_question(question);
  m_transport.offer_notice(notice);
}

void client_session::read_note(const v1::Entry& note) {
  if (note.has_host_span()) m_monitor.record(note.host_span());
  if (m_question == 0 || note.pending().question() != m_question) return;
  report_pending(&note.pending());
  m_question = 0;
}

void client_session::report_pending(const v1::PendingGraph* in_client) {
  if (!m_running || m_reports->is_backed_up()) return;
  internal::Report message;
  internal::PendingReport& report = *message.mutable_pending();
  report.mutable_question()->set_session(common::raw(m_identity.id));
  report.mutable_question()->set_number(m_question);
  *report.mutable_in_worker() = m_engine->describe_pending(m_identity.id, common::clock::now());
  if (in_client != nullptr) *report.mutable_in_client() = *in_client;
  report.set_building(m_builds.is_waiting());
  report.set_awaits_lease(!m_lease_requests.empty());
  report.set_lease_holder(common::raw(m_engine->rules().holder().value_or(common::session_id{})));
  m_reports->put(std::move(message));
}

}  // namespace clmux::server
