#include "client/session/session.hpp"

#include <strings.h>
#include <sys/socket.h>

#include <cstdlib>

#include "client/session/handshake.hpp"
#include "client/session/ring_carrier.hpp"
#include "common/packet_socket.hpp"
#include "common/text.hpp"

namespace clmux::detail {
namespace {

using common::error_code;
using common::fail;
using common::pass_on;
using common::result;

const char* variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : nullptr;
}

result<bool> wants_ring() {
  const char* chosen = variable("CLMUX_TRANSPORT");
  if (chosen == nullptr || ::strcasecmp(chosen, "ring") == 0) return true;
  if (::strcasecmp(chosen, "grpc") == 0) return false;
  return fail(error_code::invalid, "CLMUX_TRANSPORT is '{}': set it to ring or grpc, or unset it",
              common::printable(chosen));
}

std::string domain_label() {
  for (const char* name : {"CLMUX_DOMAIN", "SLURM_JOB_ID"}) {
    if (const char* label = variable(name)) return label;
  }
  return {};
}

}  // namespace

result<std::unique_ptr<session>> session::attach(const std::string& directory, std::uint32_t device,
                                                 const std::function<void()>& announce) {
  const result<bool> ring = wants_ring();
  if (!ring) return pass_on(ring);
  // The daemon may hand a connection to a worker whose death it has not yet seen.
  for (int tries_left = 3;; --tries_left) {
    auto socket = connect_to_daemon(directory);
    if (!socket) return pass_on(socket);
    std::unique_ptr<session> made{new session{std::move(*socket)}};
    const result<> greeted = made->greet(device, *ring, announce);
    if (greeted) return made;
    if (greeted.error().system_code != ECONNRESET || tries_left == 1) return pass_on(greeted);
  }
}

result<> session::greet(std::uint32_t device, bool ring, const std::function<void()>& announce) {
  v1::Hello hello;
  hello.mutable_attach()->set_device(device);
  hello.mutable_attach()->set_label(domain_label());
  hello.mutable_attach()->set_ring(ring);

  const auto ring_file = ring ? common::create_segment(sizeof(common::channel_layout)) : common::descriptor{};
  if (!ring_file) return pass_on(ring_file);
  const int offered = ring_file->get();
  auto answer = say_hello(m_socket, hello, std::span{&offered, ring ? 1U : 0U});
  if (!answer) return pass_on(answer);
  const v1::Welcome::Attached& attached = answer->welcome.attached();
  if (attached.window() == 0 || answer->attachments.size() < (ring ? 2U : 1U)) {
    return fail(error_code::daemon_unavailable,
                "what listens in the daemon's directory is not clmuxd: check CLMUX_DIR");
  }

  m_device = attached.device();
  m_window = attached.window();
  m_worker = worker_client::connect(std::move(answer->attachments[0]), attached.token());
  if (!ring) {
    m_carrier = m_worker->open_stream(announce);
    return {};
  }
  return common::mapping::open(*ring_file).map([&](common::mapping memory) {
    m_carrier = std::make_unique<ring_carrier>(std::move(memory), std::move(answer->attachments[1]));
  });
}

result<common::segment_id> session::add_segment(const common::descriptor& segment) {
  const auto id = new_id<common::segment_id>();
  v1::SegmentOffer offer;
  offer.set_segment(common::raw(id));
  v1::AddSegmentRequest request;
  request.set_segment(common::raw(id));

  const std::lock_guard lock{m_offer_mutex};
  const int offered = segment.get();
  if (const auto sent = common::send_packet(m_socket, offer, common::blocking::yes, {&offered, 1}); !sent) {
    return fail(error_code::device_lost,
                "the device's worker is out of reach ({}): see the daemon's log, and try again", sent.error().message);
  }
  return m_worker->call(request).map([&](const v1::Reply& /*reply*/) { return id; });
}

void session::hang_up() const { ::shutdown(m_socket.get(), SHUT_RDWR); }

void session::send(v1::Entry& entry) {
  entry.set_sequence(++m_sequence);
  entry.SerializeToString(&m_encoded);
  m_carrier->send(m_encoded);
}

result<> session::read_notices() {
  for (;;) {
    v1::Notice notice;
    const auto received = common::receive_packet(m_socket, notice, common::blocking::no);
    if (!received && received.error().system_code == EAGAIN) return {};
    const std::string name = common::printable(m_device.name());
    if (!received)
      return fail(error_code::device_lost, "the worker for '{}' has gone: the daemon's log says why", name);
    m_expelled = notice.has_ended();
    if (notice.has_ended())
      return fail(error_code::device_lost, "the worker for '{}' ended the session: {}", name, notice.ended().message());
  }
}

}  // namespace clmux::detail
