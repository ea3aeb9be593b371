#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <optional>

#include "clmux/v1/handover.pb.h"
#include "clmux/v1/handshake.pb.h"
#include "common/base/mailbox.hpp"
#include "common/os/segment.hpp"
#include "common/protocol/channel.hpp"

namespace clmux::server {

/// The shared-memory carrier.
struct session_ring {
  common::mapping memory;
  common::descriptor doorbell;

  [[nodiscard]] common::channel_layout& layout() const {
    return *reinterpret_cast<common::channel_layout*>(memory.bytes().data());
  }
};

/// The descriptors that a Welcome hands over, beside the ring's doorbell.
struct welcome_files {
  common::descriptor rpc;
  /// Empty unless the client has asked for one.
  common::descriptor progress;
};

void to_wire(const common::completion_record& record, v1::Completion& completion);

/// A session's socket and its carrier. Nothing here waits for the client.
class session_transport {
 public:
  /// With no ring, the session uses gRPC alone. `version` is the protocol's.
  session_transport(common::descriptor socket, std::optional<session_ring> ring, std::uint32_t version);

  // Any thread.

  [[nodiscard]] const common::descriptor& socket() const { return m_socket; }
  /// Null if it has none.
  [[nodiscard]] const session_ring* ring() const { return m_ring ? &*m_ring : nullptr; }
  /// If its descriptors cannot be passed, the client gets a refusal instead, and this gives false.
  [[nodiscard]] bool send_welcome(v1::Welcome welcome, const welcome_files& files) const;
  /// The descriptor that the client has offered under this number.
  common::result<common::descriptor> claim_segment(std::uint64_t number);
  common::result<> send_published(const common::descriptor& file) const;
  /// `contents` may be empty.
  common::result<> send_handover(const v1::Handover& handover, const common::descriptor& contents) const;
  /// Drops it if the client has left many unread, since a stopped client's socket must keep room for a handover.
  void offer_notice(const v1::Notice& notice) const;
  /// The completions of a session with no ring, for the first caller alone; otherwise null.
  common::mailbox<common::completion_record>* claim_completions();

  // The dispatch thread.

  /// Gives `accept` a bounded number of the ring's entries, so that a flood does not keep the thread from the other
  /// sessions. Returns whether there were any.
  template <typename Accept>
  common::result<bool> read_ring(Accept accept) {
    constexpr int entries_per_pass = 32;
    int count = 0;
    for (; m_channel && count < entries_per_pass && m_channel->has_entries(); ++count) {
      if (auto accepted = m_channel->read_entry().and_then(accept); !accepted) return common::pass_on(accepted);
    }
    if (count != 0) announce_room();
    return count != 0;
  }
  /// Asks for the doorbell. False if an entry has come meanwhile, and the ring must stay watched.
  [[nodiscard]] bool stop_watching_ring();

  /// `session_listener::awaits_ends`.
  [[nodiscard]] bool awaits_ends() const { return !m_channel || m_version < 2 || m_channel->is_awaited(); }
  /// Without `has_times`, the client needs to know only whether the node succeeded.
  void complete(common::completion_record record, bool has_times);
  /// Shows the client the completions since the last call, if any, and wakes it.
  void announce_completions(common::spinning client_spin);
  [[nodiscard]] bool has_overrun_window() const { return m_overran_window; }
  /// Makes sure that the client can learn of every completion so far, though its carrier is about to close.
  void keep_completions(v1::Handover& handover);
  /// Hangs up, after telling the client why unless `cause` is null.
  void close(const common::error* cause);

 private:
  void announce_room();
  void send_notice(const v1::Notice& notice) const;
  [[nodiscard]] bool has_unread_notices() const;

  common::descriptor m_socket;
  std::mutex m_receive_mutex;
  std::optional<session_ring> m_ring;
  std::optional<common::worker_channel> m_channel;
  std::uint32_t m_version;

  common::mailbox<common::completion_record> m_completions;
  std::atomic<bool> m_completions_claimed = false;
  /// The last window of those for `m_completions`, which a handover may keep from the client.
  std::deque<common::completion_record> m_recent_completions;
  bool m_overran_window = false;
};

}  // namespace clmux::server
