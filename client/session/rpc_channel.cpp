#include "client/session/rpc_channel.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <charconv>
#include <cstring>
#include <new>

#include <nghttp2/nghttp2.h>
#include <boost/endian/conversion.hpp>

#include "common/protocol/constants.hpp"

namespace clmux::detail {
namespace {

/// Before each message come a byte that says whether it is compressed, and its size in four more.
constexpr std::size_t prefix_size = 5;
/// How much goes to or from the socket at once.
constexpr std::size_t piece_size = std::size_t{64} << 10;

std::string_view text_of(const std::uint8_t* bytes, std::size_t size) {
  return {reinterpret_cast<const char*>(bytes), size};
}

nghttp2_nv header_of(std::string_view name, std::string_view value) {
  const auto bytes = [](std::string_view text) {
    return reinterpret_cast<std::uint8_t*>(const_cast<char*>(text.data()));
  };
  return {bytes(name), bytes(value), name.size(), value.size(), NGHTTP2_NV_FLAG_NONE};
}

}  // namespace

/// nghttp2 calls these, under the channel's mutex. A call that has been destroyed has left its stream.
struct rpc_channel::callbacks {
  static call* call_on(nghttp2_session* session, std::int32_t stream) {
    return static_cast<call*>(nghttp2_session_get_stream_user_data(session, stream));
  }

  /// No exception may pass through nghttp2.
  template <typename Action>
  static int with_call(nghttp2_session* session, std::int32_t stream, Action act) try {
    if (call* subject = call_on(session, stream)) act(*subject);
    return 0;
  } catch (const std::exception& /*failure*/) {
    return NGHTTP2_ERR_CALLBACK_FAILURE;
  }

  static int on_header(nghttp2_session* session, const nghttp2_frame* frame, const std::uint8_t* name,
                       std::size_t name_size, const std::uint8_t* value, std::size_t value_size, std::uint8_t /*flags*/,
                       void* /*channel*/) {
    return with_call(session, frame->hd.stream_id, [&](call& subject) {
      const std::string_view key = text_of(name, name_size);
      const std::string_view text = text_of(value, value_size);
      if (key != "grpc-status" && key != "grpc-message") return;
      rpc_status& status = subject.m_status ? *subject.m_status : subject.m_status.emplace();
      if (key == "grpc-message") {
        status.message = text;
      } else if (int code = 0; std::from_chars(text.begin(), text.end(), code).ec == std::errc{}) {
        status.code = static_cast<rpc_code>(code);
      }
    });
  }

  static int on_data(nghttp2_session* session, std::uint8_t /*flags*/, std::int32_t stream, const std::uint8_t* bytes,
                     std::size_t size, void* /*channel*/) {
    return with_call(session, stream, [&](call& subject) { subject.receive(text_of(bytes, size)); });
  }

  /// The worker may answer before it has heard the whole request.
  static int on_frame(nghttp2_session* session, const nghttp2_frame* frame, void* /*channel*/) {
    const bool is_last = frame->hd.type == NGHTTP2_HEADERS && (frame->hd.flags & NGHTTP2_FLAG_END_STREAM) != 0;
    return with_call(session, frame->hd.stream_id, [&](call& subject) { subject.m_has_ended |= is_last; });
  }

  static int on_close(nghttp2_session* session, std::int32_t stream, std::uint32_t /*error*/, void* /*channel*/) {
    return with_call(session, stream, [](call& subject) { subject.m_has_ended = true; });
  }

  static ssize_t fill(nghttp2_session* session, std::int32_t stream, std::uint8_t* into, std::size_t room,
                      std::uint32_t* flags, nghttp2_data_source* /*source*/, void* /*channel*/) {
    call* subject = call_on(session, stream);
    if (subject == nullptr || !subject->m_outgoing) return NGHTTP2_ERR_DEFERRED;
    const std::string& message = *subject->m_outgoing;
    std::array<std::uint8_t, prefix_size> prefix{};
    boost::endian::store_big_u32(&prefix[1], static_cast<std::uint32_t>(message.size()));
    std::size_t filled = 0;
    for (; subject->m_sent < prefix_size && filled < room; ++filled) into[filled] = prefix.at(subject->m_sent++);
    if (subject->m_sent >= prefix_size) {
      const std::size_t copied =
          message.copy(reinterpret_cast<char*>(into + filled), room - filled, subject->m_sent - prefix_size);
      filled += copied;
      subject->m_sent += copied;
    }
    if (subject->m_sent == prefix_size + message.size()) {
      subject->m_outgoing.reset();
      if (subject->m_is_last) *flags |= NGHTTP2_DATA_FLAG_EOF;
    }
    return static_cast<ssize_t>(filled);
  }
};

rpc_channel::rpc_channel(common::descriptor socket, std::string token)
    : m_socket{std::move(socket)}, m_token{std::move(token)}, m_session{nullptr, nghttp2_session_del} {
  nghttp2_session_callbacks* table = nullptr;
  if (nghttp2_session_callbacks_new(&table) != 0) throw std::bad_alloc{};
  nghttp2_session_callbacks_set_on_header_callback(table, callbacks::on_header);
  nghttp2_session_callbacks_set_on_data_chunk_recv_callback(table, callbacks::on_data);
  nghttp2_session_callbacks_set_on_frame_recv_callback(table, callbacks::on_frame);
  nghttp2_session_callbacks_set_on_stream_close_callback(table, callbacks::on_close);
  nghttp2_session* session = nullptr;
  const int status = nghttp2_session_client_new(&session, table, nullptr);
  nghttp2_session_callbacks_del(table);
  if (status != 0) throw std::bad_alloc{};
  m_session.reset(session);

  // The socket's own buffer is all the flow control that is needed.
  const nghttp2_settings_entry window{NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, NGHTTP2_MAX_WINDOW_SIZE};
  if (nghttp2_submit_settings(session, NGHTTP2_FLAG_NONE, &window, 1) != 0 ||
      nghttp2_session_set_local_window_size(session, NGHTTP2_FLAG_NONE, 0, NGHTTP2_MAX_WINDOW_SIZE) != 0)
    throw std::bad_alloc{};
}

rpc_channel::~rpc_channel() = default;

void rpc_channel::shut_down() {
  const std::lock_guard lock{m_mutex};
  note_broken("the connection was closed");
}

void rpc_channel::note_broken(std::string cause) {
  if (!m_broken) m_broken = std::move(cause);
  // This wakes the threads that are in `poll`.
  ::shutdown(m_socket.file.get(), SHUT_RDWR);
  m_changed.notify_all();
}

template <typename Done>
void rpc_channel::run_until(std::unique_lock<std::mutex>& lock, Done is_done) {
  while (!m_broken) {
    const bool has_sent_all = send_pending();
    if (m_broken || (has_sent_all && is_done())) return;
    const bool reads = !std::exchange(m_has_reader, true);
    if (!reads && has_sent_all) {
      m_changed.wait(lock);
      continue;
    }
    pollfd watched{m_socket.file.get(), static_cast<short>((reads ? POLLIN : 0) | (has_sent_all ? 0 : POLLOUT))};
    lock.unlock();
    ::poll(&watched, 1, -1);
    lock.lock();
    if (!reads) continue;
    m_has_reader = false;
    m_changed.notify_all();
    receive_pending();
  }
}

bool rpc_channel::send_pending() {
  for (;;) {
    for (const std::uint8_t* frame = nullptr; m_unsent.size() < piece_size;) {
      const ssize_t size = nghttp2_session_mem_send(m_session.get(), &frame);
      if (size < 0) note_broken(nghttp2_strerror(static_cast<int>(size)));
      if (size <= 0) break;
      m_unsent += text_of(frame, static_cast<std::size_t>(size));
    }
    if (m_unsent.empty() || m_broken) return true;
    // Some other thread's message may have gone with these frames.
    m_changed.notify_all();
    const ssize_t sent = ::send(m_socket.file.get(), m_unsent.data(), m_unsent.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN) note_broken(std::generic_category().message(errno));
    if (sent < 0) return false;
    m_unsent.erase(0, static_cast<std::size_t>(sent));
  }
}

void rpc_channel::receive_pending() {
  // Not on the stack, which is the program's and may be small.
  const auto piece = std::make_unique_for_overwrite<std::array<std::uint8_t, piece_size>>();
  const ssize_t size = ::recv(m_socket.file.get(), piece->data(), piece->size(), MSG_DONTWAIT);
  if (size < 0 && errno == EAGAIN) return;
  if (size <= 0) return note_broken(std::generic_category().message(size < 0 ? errno : ECONNRESET));
  const ssize_t taken = nghttp2_session_mem_recv(m_session.get(), piece->data(), static_cast<std::size_t>(size));
  if (taken < 0) note_broken(nghttp2_strerror(static_cast<int>(taken)));
}

rpc_channel::call::call(std::shared_ptr<rpc_channel> channel, std::string_view path) : m_channel{std::move(channel)} {
  const std::array headers{header_of(":method", "POST"),
                           header_of(":scheme", "http"),
                           header_of(":path", path),
                           header_of(":authority", "clmux"),
                           header_of("te", "trailers"),
                           header_of("content-type", "application/grpc"),
                           header_of(common::token_key, m_channel->m_token)};
  const nghttp2_data_provider body{.read_callback = callbacks::fill};
  const std::lock_guard lock{m_channel->m_mutex};
  m_stream = nghttp2_submit_request(m_channel->m_session.get(), nullptr, headers.data(), headers.size(), &body, this);
  if (m_stream < 0) m_channel->note_broken(nghttp2_strerror(m_stream));
}

rpc_channel::call::~call() {
  const std::lock_guard lock{m_channel->m_mutex};
  nghttp2_session* session = m_channel->m_session.get();
  if (nghttp2_session_set_stream_user_data(session, m_stream, nullptr) == 0)
    nghttp2_submit_rst_stream(session, NGHTTP2_FLAG_NONE, m_stream, NGHTTP2_CANCEL);
}

bool rpc_channel::call::write(std::string message, bool is_last) {
  std::unique_lock lock{m_channel->m_mutex};
  m_outgoing = std::move(message);
  m_sent = 0;
  m_is_last = is_last;
  nghttp2_session_resume_data(m_channel->m_session.get(), m_stream);
  m_channel->run_until(lock, [&] { return !m_outgoing || m_has_ended; });
  return !m_outgoing;
}

std::optional<std::string> rpc_channel::call::read() {
  std::unique_lock lock{m_channel->m_mutex};
  m_channel->run_until(lock, [&] { return !m_incoming.empty() || m_has_ended; });
  if (m_incoming.empty()) return std::nullopt;
  std::string message = std::move(m_incoming.front());
  m_incoming.pop_front();
  return message;
}

rpc_status rpc_channel::call::finish() {
  std::unique_lock lock{m_channel->m_mutex};
  m_channel->run_until(lock, [&] { return m_has_ended; });
  return m_status.value_or(rpc_status{rpc_code::unavailable, m_channel->m_broken.value_or("the call was cut off")});
}

void rpc_channel::call::receive(std::string_view bytes) {
  m_partial += bytes;
  while (m_partial.size() >= prefix_size) {
    const std::size_t size = boost::endian::load_big_u32(reinterpret_cast<const std::uint8_t*>(&m_partial[1]));
    if (m_partial.size() < prefix_size + size) return;
    m_incoming.emplace_back(m_partial, prefix_size, size);
    m_partial.erase(0, prefix_size + size);
  }
}

}  // namespace clmux::detail
