#include "server/worker/session/client_session.hpp"

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <spdlog/spdlog.h>

#include "common/base/driver_status.hpp"
#include "common/base/text.hpp"
#include "common/os/packet_socket.hpp"
#include "common/protocol/wire_error.hpp"

namespace clmux::server {
namespace {

/// The most printf text that waits for a client to collect it.
constexpr std::size_t max_output = std::size_t{32} << 20;
/// One pass over a ring, so that a flood does not keep the dispatch thread from the others.
constexpr int entries_per_pass = 32;

std::string job_text(const job& node) {
  const auto* launch = std::get_if<launch_command>(&node.work);
  const std::string kind = launch != nullptr ? "kernel '" + launch->signature().name() + "'"
                           : node.run        ? "a replay"
                                             : "a memory command";
  return common::printable(node.name.empty() ? kind : "'" + node.name + "'");
}

}  // namespace

void to_wire(const common::completion_record& record, v1::Completion& completion) {
  completion.set_node(record.node);
  completion.set_outcome(static_cast<v1::Outcome>(record.outcome));
  completion.set_driver_status(record.driver_status);
  completion.set_start_ns(record.start_ns);
  completion.set_end_ns(record.end_ns);
  completion.set_estimated(record.estimated != 0);
}

client_session::client_session(session_terms terms, const v1::Device& device, engine& runner, report_queue& reports)
    : m_identity{std::move(terms.identity)},
      m_socket{std::move(terms.socket)},
      m_ring{std::move(terms.ring)},
      m_ledger{std::move(terms.ledger)},
      m_limits{std::move(terms.limits)},
      m_engine{&runner},
      m_reports{&reports},
      m_entries{m_identity.id, m_objects, device, runner, [this](const v1::Entry& note) { read_note(note); }},
      m_tracing{terms.tracing},
      m_tracer{m_identity.id, reports} {
  if (m_ring) m_channel.emplace(m_ring->layout());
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
  m_engine->time_kernels(m_identity.id, current.kernel_time() != 0);
}

common::result<common::descriptor> client_session::claim_segment(std::uint64_t number) {
  const std::lock_guard lock{m_receive_mutex};
  v1::SegmentOffer offer;
  auto received = common::receive_packet(m_socket, offer, common::blocking::no);
  if (!received && received.error().system_code == EMFILE) {
    return common::fail(common::error_code::limit_exceeded,
                        "the worker has run out of descriptors: raise the daemon's limit on open files");
  }
  if (!received && received.error().system_code == ECONNRESET) return session_has_ended();
  if (!received || received->size() != 1 || offer.segment() != number) {
    return common::fail(common::error_code::invalid, "segment {} was not offered, with one descriptor, just before",
                        number);
  }
  return std::move(received->front());
}

bool client_session::has_unread_notices() const {
  constexpr int most_unread = 16 << 10;
  int unread = 0;
  return ::ioctl(m_socket.get(), SIOCOUTQ, &unread) != 0 || unread > most_unread;
}

common::result<> client_session::send_published(const common::descriptor& file) const {
  // Descriptors that a client leaves unread count against all that the service's user may have in transit.
  if (has_unread_notices())
    return common::fail(common::error_code::limit_exceeded, "the client has left too many notices unread");
  v1::Notice notice;
  notice.set_published(true);
  const int attachment = file.get();
  return common::send_packet(m_socket, notice, common::blocking::no, {&attachment, 1});
}

std::string client_session::take_output() {
  const std::lock_guard lock{m_output_mutex};
  return std::exchange(m_output, {});
}

common::mailbox<common::completion_record>* client_session::claim_completions() {
  return m_ring || m_completions_claimed.exchange(true) ? nullptr : &m_completions;
}

common::result<> client_session::accept(std::string_view entry) {
  if (!m_running) return {};
  if (m_overran_window)
    return common::fail(common::error_code::invalid, "the client has left more than a window of completions unread");
  m_has_news = true;
  return m_entries.accept(entry);
}

common::result<bool> client_session::read_ring() {
  int count = 0;
  for (; m_channel && count < entries_per_pass && m_channel->has_entries(); ++count) {
    if (auto accepted = m_channel->read_entry(m_entry).and_then([&] { return accept(m_entry); }); !accepted)
      return common::pass_on(accepted);
  }
  if (count == 0) m_entries.use_pause();
  if (count != 0 && common::take_flag(m_ring->layout().room_wanted)) send_notice(nullptr);
  return count != 0;
}

bool client_session::stop_watching_ring() {
  if (!m_ring) return true;
  m_ring->layout().doorbell_wanted.store(1);
  return !m_channel->has_entries();
}

void client_session::announce_completions(std::chrono::microseconds client_spin) {
  if (!std::exchange(m_unannounced, false)) return;
  common::channel_layout& shared = m_ring->layout();
  // Written only when it changes, so that the client keeps the cache line.
  if (const auto spin = static_cast<std::uint32_t>(client_spin.count()); shared.spin_microseconds.load() != spin)
    shared.spin_microseconds.store(spin);
  common::wake_all(shared.wake);
  if (common::take_flag(shared.notice_wanted)) send_notice(nullptr);
}

void client_session::await_lease(std::promise<bool> granted) {
  m_lease_requests.push_back(std::move(granted));
  if (m_running) {
    m_engine->request_lease(m_identity.id, common::clock::now());
  } else {
    answer_lease_requests(false);
  }
}

std::optional<sealed_session> client_session::seal() {
  const bool has_lease = m_engine->leases(m_identity.id) > m_lease_requests.size();
  sealed_session state{.buffers = m_objects.buffers.close()};
  std::erase_if(state.buffers, [&](const auto& entry) {
    const device_buffer& buffer = *entry.second;
    return buffer.cleared_for == nullptr || *buffer.cleared_for != m_identity.id ||
           buffer.clearing != common::node_id{};
  });
  for (const common::node_id node : m_engine->enqueued(m_identity.id)) {
    if (!is_internal(node)) state.handover.add_abandoned()->set_node(common::raw(node));
  }
  for (const common::completion_record& record : m_recent_completions)
    to_wire(record, *state.handover.add_completions());
  leave_engine();
  return has_lease ? std::nullopt : std::optional{std::move(state)};
}

void client_session::send_handover(v1::Handover& handover, const common::descriptor& contents) {
  handover.set_output(take_output());
  v1::Notice notice;
  notice.set_handover(true);
  const auto sent =
      common::segment_holding(handover.SerializeAsString()).and_then([&](const common::descriptor& encoded) {
        const std::array attachments{encoded.get(), contents.get()};
        return common::send_packet(m_socket, notice, common::blocking::no, {attachments.data(), contents ? 2U : 1U});
      });
  if (!sent && sent.error().system_code != EPIPE)
    spdlog::warn("process {} gets no handover: {}", m_identity.pid, sent.error().message);
}

void client_session::close(const common::error* cause) {
  m_open = false;
  // A client that is alive after all must not take the closing for this process's exit.
  const common::error broken{common::error_code::device_lost, "its connection broke"};
  send_notice(cause != nullptr ? cause : &broken);
  ::shutdown(m_socket.get(), SHUT_RDWR);
  leave_engine();
  m_completions.close();
}

void client_session::enter_engine() {
  m_engine->open_session(m_identity.as_activity(), *this);
  m_running = true;
  apply_limits();
  apply_tracing();
}

void client_session::leave_engine() {
  if (std::exchange(m_running, false)) {
    m_totals.set_device_time_ns(m_engine->device_time_ns(m_identity.id));
    m_engine->close_session(m_identity.id);
  }
  m_objects.close();
  answer_lease_requests(false);
}

void client_session::on_end(const job& ended, const common::completion_record& record) {
  account_for(ended, record);
  if (record.outcome == v1::OUTCOME_DRIVER_ERROR) {
    m_driver_error = true;
    spdlog::info("{} of process {} failed: {}", job_text(ended), m_identity.pid,
                 common::driver_status_text(record.driver_status));
  }
  m_entries.node_ended(ended, record.outcome == v1::OUTCOME_SUCCEEDED);
  if (is_internal(ended.id)) return;
  if (m_channel) {
    m_channel->write_completion(record);
    m_unannounced = true;
    return;
  }
  m_overran_window |= m_completions.put(record) > common::window;
  if (m_recent_completions.size() == common::window) m_recent_completions.pop_front();
  m_recent_completions.push_back(record);
}

void client_session::on_output(std::string_view text) {
  const std::lock_guard lock{m_output_mutex};
  m_output += text.substr(0, max_output - m_output.size());
}

void client_session::answer_lease_requests(bool granted) {
  for (std::promise<bool>& request : m_lease_requests) request.set_value(granted);
  m_lease_requests.clear();
}

/// A full socket already holds a Notice that the client has yet to read, so one more may be dropped.
void client_session::send_notice(const common::error* ended) const {
  v1::Notice notice;
  if (ended != nullptr) common::to_wire(*ended, *notice.mutable_ended());
  static_cast<void>(common::send_packet(m_socket, notice, common::blocking::no));
}

}  // namespace clmux::server
