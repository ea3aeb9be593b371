#include "client/session/connection.hpp"

#include <fcntl.h>
#include <strings.h>

#include <cstdlib>

#include "client/session/ring_carrier.hpp"
#include "common/base/text.hpp"
#include "common/os/packet_socket.hpp"
#include "common/os/shortage.hpp"
#include "common/os/standard_numbers.hpp"
#include "common/protocol/constants.hpp"
#include "common/protocol/handshake.hpp"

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

/// The daemon serves only those whom the kernel lets open it.
result<common::descriptor> open_node(const v1::Device& device) {
  if (device.node().empty()) return {};
  common::descriptor node{common::above_standard_numbers(
      [&] { return ::open(device.node().c_str(), O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK); })};
  if (node) return node;
  if (errno == EMFILE) return common::out_of_descriptors("cannot open the device's file");
  const std::string cause = std::generic_category().message(errno);
  return fail(
      error_code::permission_denied,
      "'{}' is for those who can open {}, and this process cannot ({}): join the group that owns it, or ask the "
      "batch system for the device",
      common::printable(device.name()), common::printable(device.node()), cause);
}

}  // namespace

result<std::shared_ptr<connection>> connection::open(const destination& target, bool reclaims) {
  const result<bool> ring = wants_ring();
  if (!ring) return pass_on(ring);
  for (common::hello_retries retries;;) {
    auto socket = common::connect_to_daemon(target.directory);
    if (!socket) return pass_on(socket);
    std::shared_ptr<connection> made{new connection{std::move(*socket)}};
    const result<> greeted = made->greet(target, *ring, reclaims);
    if (greeted) return made;
    if (!retries.allow_another(greeted.error())) return pass_on(greeted);
  }
}

result<> connection::greet(const destination& target, bool ring, bool reclaims) {
  const auto node = open_node(target.device);
  if (!node) return pass_on(node);
  const auto ring_file = ring ? common::create_segment(sizeof(common::channel_layout)) : common::descriptor{};
  if (!ring_file) return pass_on(ring_file);
  std::vector offered{ring_file->get(), node->get()};
  std::erase(offered, -1);

  v1::Hello hello;
  hello.mutable_attach()->set_device(target.device.index());
  hello.mutable_attach()->set_device_id(target.device.id());
  hello.mutable_attach()->set_probe(variable(common::probe_variable) != nullptr);
  hello.mutable_attach()->set_label(domain_label());
  hello.mutable_attach()->set_ring(ring);
  hello.mutable_attach()->set_progress(true);
  hello.mutable_attach()->set_reclaims(reclaims);
  hello.mutable_attach()->set_node(static_cast<bool>(*node));
  if (const char* tag = variable(common::tag_variable)) hello.mutable_attach()->set_tag(std::strtoull(tag, nullptr, 0));
  auto answer = common::say_hello(m_socket, hello, offered);
  if (!answer) return pass_on(answer);
  m_terms = answer->welcome.attached();
  m_traced = m_terms.traced();
  if (m_terms.window() == 0 || answer->attachments.size() < (ring ? 2U : 1U)) {
    return fail(error_code::daemon_unavailable,
                "what listens in the daemon's directory is not clmuxd: check CLMUX_DIR");
  }
  if (answer->welcome.version() < common::protocol_version) {
    return fail(error_code::feature_not_supported,
                "the running daemon is older than this program's clmux library: upgrade clmuxd, and restart it");
  }
  if (m_terms.device().name() != target.device.name() || m_terms.device().in_place() != target.device.in_place() ||
      (target.device.in_place() && target.device.shared_addresses() && !m_terms.device().shared_addresses())) {
    return fail(error_code::device_lost,
                "the daemon has been restarted with other devices, or other settings for '{}': make a new queue",
                common::printable(target.device.name()));
  }

  if (m_terms.progress()) {
    auto record = common::mapping::open(answer->attachments.back());
    if (!record) return pass_on(record);
    if (record->bytes().size() >= sizeof(common::progress_layout)) m_progress = std::move(*record);
  }
  m_worker = worker_client::connect(std::move(answer->attachments[0]), m_terms.token());
  if (!ring)
    return m_worker->open_stream(target.announce).map([&](std::unique_ptr<carrier> stream) {
      m_carrier = std::move(stream);
    });
  return common::mapping::open(*ring_file).map([&](common::mapping memory) {
    m_carrier = std::make_unique<ring_carrier>(std::move(memory), std::move(answer->attachments[1]));
  });
}

result<v1::Reply> connection::add_segment(common::segment_id id, const common::descriptor& segment,
                                          segment_address address) {
  v1::AddSegmentRequest request;
  request.set_address(address.start);
  request.set_on_device(address.on_device);
  request.set_segment(common::raw(id));
  const std::lock_guard lock{m_offer_mutex};
  return offer(request.segment(), segment).and_then([&] { return m_worker->call(request); });
}

result<v1::CreateBufferReply> connection::publish(const v1::PublishRequest& request, const common::descriptor& file) {
  const std::lock_guard lock{m_offer_mutex};
  return offer(request.buffer(), file).and_then([&] { return m_worker->call(request); });
}

result<std::shared_ptr<const parent_only_file>> connection::find_published(const std::string& name) {
  v1::FindPublishedRequest request;
  request.set_name(name);
  const std::lock_guard one_at_a_time{m_offer_mutex};
  const auto reply = m_worker->call(request);
  if (!reply) return pass_on(reply);
  if (!reply->found()) return nullptr;

  std::unique_lock lock{m_delivery_mutex};
  m_delivered.wait(lock, [&] { return m_delivery || m_has_closed; });
  return std::exchange(m_delivery, std::nullopt).value_or(no_answer("it has gone"));
}

void connection::deliver(result<std::shared_ptr<const parent_only_file>> file) {
  const std::lock_guard lock{m_delivery_mutex};
  m_delivery = std::move(file);
  m_delivered.notify_all();
}

result<> connection::offer(std::uint64_t number, const common::descriptor& segment) {
  v1::SegmentOffer message;
  message.set_segment(number);
  const int offered = segment.get();
  const auto sent = common::send_packet(m_socket, message, common::blocking::yes, {&offered, 1});
  if (sent) return {};
  if (failed_as(sent, common::condition::too_many_in_transit)) {
    return fail(error_code::limit_exceeded, "this user has too many descriptors in transit: raise `ulimit -n`");
  }
  return no_answer(sent.error().message);
}

std::optional<disconnection> connection::read_notices() {
  std::optional<disconnection> how = read_until_closed();
  if (!how) return how;
  const std::lock_guard lock{m_delivery_mutex};
  m_has_closed = true;
  m_delivered.notify_all();
  return how;
}

std::optional<disconnection> connection::read_until_closed() {
  for (;;) {
    v1::Notice notice;
    auto received = common::receive_packet(m_socket, notice, common::blocking::no);
    if (failed_as(received, common::condition::would_block)) return std::nullopt;
    if (notice.published()) {
      if (received && !received->empty()) {
        deliver(std::make_shared<const parent_only_file>(std::move(received->front())));
      } else {
        deliver(common::out_of_descriptors("cannot receive a published buffer"));
      }
      continue;
    }
    // A handover is lost, but the worker has yet to exit.
    if (failed_as(received, common::condition::no_descriptors)) continue;
    if (!received) return disconnection{.saved_state = std::move(m_saved_state)};
    if (notice.has_traced()) m_traced = notice.traced();
    if (notice.question() != 0) m_question = notice.question();
    if (notice.handover()) m_saved_state = handover::receive(std::move(*received));
    if (!notice.has_ended()) continue;
    return disconnection{fail(error_code::device_lost, "the worker for '{}' ended the session: {}",
                              common::printable(m_terms.device().name()), notice.ended().message())
                             .value()};
  }
}

}  // namespace clmux::detail
