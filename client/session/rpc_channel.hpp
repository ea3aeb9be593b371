#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "client/session/fork_guard.hpp"

struct nghttp2_session;

namespace clmux::detail {

/// gRPC's codes, as far as they are told apart here.
enum class rpc_code { ok = 0, unknown = 2, resource_exhausted = 8, unavailable = 14 };

struct rpc_status {
  rpc_code code = rpc_code::unknown;
  std::string message;
};

/// The calling end of a gRPC connection, over a socket that is connected already. Any thread.
///
/// gRPC's own library would bring threads, descriptors and some fifty other libraries into the program, and aborts
/// where it cannot get them. This has no thread: of those that are waiting, one reads the socket for all.
class rpc_channel {
 public:
  /// Each call carries `token`.
  rpc_channel(common::descriptor socket, std::string token);
  rpc_channel(const rpc_channel&) = delete;
  rpc_channel& operator=(const rpc_channel&) = delete;
  ~rpc_channel();

  /// Ends every call, and any later one, as `unavailable`.
  void shut_down();

  /// One call, with any number of messages each way. One thread may write while another reads.
  class call {
   public:
    /// `path` is like "/clmux.v1.Worker/Build".
    call(std::shared_ptr<rpc_channel> channel, std::string_view path);
    call(const call&) = delete;
    call& operator=(const call&) = delete;
    ~call();

    /// Waits until the socket has taken the message. False if the call has ended.
    bool write(std::string message, bool is_last);
    /// Empty once the call has ended.
    std::optional<std::string> read();
    /// Waits for the call to end.
    rpc_status finish();

   private:
    friend class rpc_channel;

    void receive(std::string_view bytes);

    std::shared_ptr<rpc_channel> m_channel;
    // The channel's mutex guards the rest.
    std::int32_t m_stream = -1;
    /// The message that is being written, and how much of it and its prefix has gone.
    std::optional<std::string> m_outgoing;
    std::size_t m_sent = 0;
    bool m_is_last = false;
    /// The start of a message, with its prefix.
    std::string m_partial;
    std::deque<std::string> m_incoming;
    std::optional<rpc_status> m_status;
    bool m_has_ended = false;
  };

 private:
  struct callbacks;

  /// Sends and receives until `is_done()` and all is sent, or the connection is broken.
  template <typename Done>
  void run_until(std::unique_lock<std::mutex>& lock, Done is_done);
  /// False if the socket is full.
  bool send_pending();
  void receive_pending();
  void note_broken(std::string cause);

  parent_only_file m_socket;
  const std::string m_token;

  /// Guards what follows.
  std::mutex m_mutex;
  std::condition_variable m_changed;
  std::unique_ptr<nghttp2_session, void (*)(nghttp2_session*)> m_session;
  /// Frames that the socket has yet to take.
  std::string m_unsent;
  bool m_has_reader = false;
  std::optional<std::string> m_broken;
};

}  // namespace clmux::detail
