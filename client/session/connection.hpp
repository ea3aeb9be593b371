#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "client/session/fork_guard.hpp"
#include "client/session/handover.hpp"
#include "client/session/worker_client.hpp"
#include "clmux/v1/handshake.pb.h"
#include "clmux/v1/submission.pb.h"
#include "common/base/ids.hpp"
#include "common/protocol/progress_layout.hpp"

namespace clmux::detail {

/// Where a session's workers are found.
struct destination {
  /// Of the daemon.
  std::string directory;
  /// As it was listed.
  v1::Device device;
  /// Called when completions have come by gRPC.
  std::function<void()> announce;
};

/// As in `v1::AddSegmentRequest`.
struct segment_address {
  std::uint64_t start = 0;
  bool on_device = false;
};

/// How a connection ended. With neither member set, its worker has died.
struct disconnection {
  /// A worker that lives on has ended the session, so its kernels may still be running on the segments.
  std::optional<common::error> expulsion;
  /// The worker has left on purpose.
  std::shared_ptr<const handover> saved_state;
};

/// The process's connection to one worker.
class connection {
 public:
  /// `$CLMUX_TRANSPORT` chooses the carrier. Fails if the daemon no longer has that device as it was listed.
  /// `reclaims` is as in `v1::Hello::Attach`.
  static common::result<std::shared_ptr<connection>> open(const destination& target, bool reclaims = false);

  /// From parts that are ready for use.
  connection(common::descriptor socket, v1::Welcome::Attached terms, std::unique_ptr<worker_client> worker,
             std::unique_ptr<carrier> entries)
      : m_socket{std::move(socket)},
        m_terms{std::move(terms)},
        m_worker{std::move(worker)},
        m_carrier{std::move(entries)} {}

  // Any thread.

  [[nodiscard]] const v1::Welcome::Attached& terms() const { return m_terms; }
  [[nodiscard]] worker_client& worker() const { return *m_worker; }
  [[nodiscard]] carrier& entries() const { return *m_carrier; }
  [[nodiscard]] bool is_traced() const { return m_traced; }
  /// Null if the worker keeps none.
  [[nodiscard]] const common::progress_layout* progress() const {
    return m_progress ? reinterpret_cast<const common::progress_layout*>(m_progress->bytes().data()) : nullptr;
  }
  common::result<v1::Reply> add_segment(common::segment_id id, const common::descriptor& segment,
                                        segment_address address = {});
  common::result<v1::CreateBufferReply> publish(const v1::PublishRequest& request, const common::descriptor& file);
  /// Null if nothing has that name. The socket must be watched meanwhile.
  common::result<std::shared_ptr<const parent_only_file>> find_published(const std::string& name);

  // One thread at a time.

  /// Sends it at once.
  void send(v1::Entry& entry) {
    m_carrier->send(entry);
    m_carrier->publish();
  }

  // The thread that watches the socket.

  [[nodiscard]] const common::descriptor& socket() const { return m_socket; }
  /// Takes the Notices that have come. Empty while the connection lasts.
  std::optional<disconnection> read_notices();
  /// The latest `v1::Notice::question`, once; otherwise 0.
  std::uint64_t take_question() { return std::exchange(m_question, 0); }

 private:
  explicit connection(common::descriptor socket) : m_socket{std::move(socket)} {}

  common::result<> greet(const destination& target, bool ring, bool reclaims);
  /// Under `m_offer_mutex`.
  common::result<> offer(std::uint64_t number, const common::descriptor& segment);
  std::optional<disconnection> read_until_closed();
  void deliver(common::result<std::shared_ptr<const parent_only_file>> file);

  common::descriptor m_socket;
  closed_in_children m_guard{m_socket.get()};
  v1::Welcome::Attached m_terms;
  std::unique_ptr<worker_client> m_worker;
  std::unique_ptr<carrier> m_carrier;
  std::optional<common::mapping> m_progress;
  /// Held from an offer until the call that claims it has returned, and while a published file is on its way.
  std::mutex m_offer_mutex;
  /// Guards the next two.
  std::mutex m_delivery_mutex;
  std::optional<common::result<std::shared_ptr<const parent_only_file>>> m_delivery;
  bool m_has_closed = false;
  std::condition_variable m_delivered;
  std::atomic<bool> m_traced = false;
  std::uint64_t m_question = 0;
  std::shared_ptr<const handover> m_saved_state;
};

}  // namespace clmux::detail
