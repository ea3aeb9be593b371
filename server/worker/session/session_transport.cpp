#include "server/worker/session/session_transport.hpp"

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/os/packet_socket.hpp"
#include "common/protocol/wire_error.hpp"
#include "server/worker/objects/object_table.hpp"

namespace clmux::server {

void to_wire(const common::completion_record& record, v1::Completion& completion) {
  completion.set_node(record.node);
  completion.set_outcome(static_cast<v1::Outcome>(record.outcome));
  completion.set_driver_status(record.driver_status);
  completion.set_start_ns(record.start_ns);
  completion.set_end_ns(record.end_ns);
  completion.set_estimated(record.estimated != 0);
}

session_transport::session_transport(common::descriptor socket, std::optional<session_ring> ring, std::uint32_t version)
    : m_socket{std::move(socket)}, m_ring{std::move(ring)}, m_version{version} {
  if (m_ring) m_channel.emplace(m_ring->layout());
}

bool session_transport::send_welcome(v1::Welcome welcome, const welcome_files& files) const {
  std::vector handed{files.rpc.get(), m_ring ? m_ring->doorbell.get() : -1, files.progress.get()};
  std::erase(handed, -1);
  const auto sent = common::send_packet(m_socket, welcome, common::blocking::no, handed);
  if (sent) return true;
  common::error cause{common::error_code::limit_exceeded,
                      fmt::format("the device's worker {}: try again later", sent.error().message)};
  if (failed_as(sent, common::condition::too_many_in_transit)) {
    cause.message = fmt::format(
        "the daemon's user has more descriptors in transit than the worker's limit of {} open files: "
        "try again later, or raise the daemon's `ulimit -n` (LimitNOFILE)",
        ::sysconf(_SC_OPEN_MAX));
  }
  common::to_wire(cause, *welcome.mutable_error());
  static_cast<void>(common::send_packet(m_socket, welcome, common::blocking::no));
  // The client would take a Notice for its Welcome.
  ::shutdown(m_socket.get(), SHUT_WR);
  return false;
}

common::result<common::descriptor> session_transport::claim_segment(std::uint64_t number) {
  const std::lock_guard lock{m_receive_mutex};
  v1::SegmentOffer offer;
  auto received = common::receive_packet(m_socket, offer, common::blocking::no);
  if (failed_as(received, common::condition::no_descriptors)) {
    return common::fail(common::error_code::limit_exceeded,
                        "the worker has run out of descriptors: raise the daemon's limit on open files");
  }
  if (failed_as(received, common::condition::hung_up)) return session_has_ended();
  if (!received || received->size() != 1 || offer.segment() != number) {
    return common::fail(common::error_code::invalid, "segment {} was not offered, with one descriptor, just before",
                        number);
  }
  return std::move(received->front());
}

common::result<> session_transport::send_published(const common::descriptor& file) const {
  // Descriptors that a client leaves unread count against all that the service's user may have in transit.
  if (has_unread_notices())
    return common::fail(common::error_code::limit_exceeded, "the client has left too many notices unread");
  v1::Notice notice;
  notice.set_published(true);
  const int attachment = file.get();
  auto sent = common::send_packet(m_socket, notice, common::blocking::no, {&attachment, 1});
  return failed_as(sent, common::condition::hung_up) ? session_has_ended() : sent;
}

common::result<> session_transport::send_handover(const v1::Handover& handover,
                                                  const common::descriptor& contents) const {
  v1::Notice notice;
  notice.set_handover(true);
  return common::segment_holding(handover.SerializeAsString()).and_then([&](const common::descriptor& encoded) {
    const std::array attachments{encoded.get(), contents.get()};
    return common::send_packet(m_socket, notice, common::blocking::no, {attachments.data(), contents ? 2U : 1U});
  });
}

void session_transport::offer_notice(const v1::Notice& notice) const {
  if (!has_unread_notices()) send_notice(notice);
}

common::mailbox<common::completion_record>* session_transport::claim_completions() {
  return m_ring || m_completions_claimed.exchange(true) ? nullptr : &m_completions;
}

bool session_transport::stop_watching_ring() {
  if (!m_ring) return true;
  m_ring->layout().doorbell_wanted.store(1);
  return !m_channel->has_entries();
}

void session_transport::complete(common::completion_record record, bool has_times) {
  if (m_version < 2 && record.outcome >= v1::OUTCOME_REFUSED) {
    constexpr std::int32_t cl_invalid_operation = -59;
    if (record.outcome != v1::OUTCOME_REFUSED) record.driver_status = cl_invalid_operation;
    record.outcome = v1::OUTCOME_DRIVER_ERROR;
  }
  if (m_channel) return m_channel->write_completion(record, m_version >= 2 && !has_times);
  m_overran_window |= m_completions.put(record) > common::window;
  if (m_recent_completions.size() == common::window) m_recent_completions.pop_front();
  m_recent_completions.push_back(record);
}

void session_transport::announce_completions(common::spinning client_spin) {
  if (!m_channel || !m_channel->publish_completions()) return;
  common::channel_layout& shared = m_ring->layout();
  // Written only when they change, so that the client keeps the cache lines.
  const auto update = [](std::atomic<std::uint32_t>& word, std::int64_t value) {
    if (word.load() != value) word.store(static_cast<std::uint32_t>(value));
  };
  if (m_version >= 2) update(shared.spin_yields, client_spin.yields ? 1 : 0);
  update(shared.spin_microseconds, m_version >= 2 || !client_spin.yields ? client_spin.time.count() : 0);
  common::wake_all(shared.wake);
  if (common::take_flag(shared.notice_wanted)) send_notice({});
}

void session_transport::keep_completions(v1::Handover& handover) {
  announce_completions({});
  for (const common::completion_record& record : m_recent_completions) to_wire(record, *handover.add_completions());
}

void session_transport::close(const common::error* cause) {
  if (cause != nullptr) {
    v1::Notice notice;
    common::to_wire(*cause, *notice.mutable_ended());
    send_notice(notice);
  }
  ::shutdown(m_socket.get(), SHUT_RDWR);
  m_completions.close();
}

void session_transport::announce_room() {
  m_channel->publish_room();
  if (common::take_flag(m_ring->layout().room_wanted)) send_notice({});
}

/// A full socket already holds a Notice that the client has yet to read, so one more may be dropped.
void session_transport::send_notice(const v1::Notice& notice) const {
  static_cast<void>(common::send_packet(m_socket, notice, common::blocking::no));
}

bool session_transport::has_unread_notices() const {
  constexpr int most_unread = 16 << 10;
  int unread = 0;
  return ::ioctl(m_socket.get(), SIOCOUTQ, &unread) != 0 || unread > most_unread;
}

}  // namespace clmux::server
