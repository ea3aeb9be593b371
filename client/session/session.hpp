#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "client/session/fork_guard.hpp"
#include "client/session/worker_client.hpp"
#include "clmux/v1/device.pb.h"
#include "clmux/v1/submission.pb.h"
#include "common/ids.hpp"

namespace clmux::detail {

/// The process's connection to one worker.
class session {
 public:
  /// `$CLMUX_TRANSPORT` chooses the carrier. `announce` is called when completions have come by gRPC.
  static common::result<std::unique_ptr<session>> attach(const std::string& directory, std::uint32_t device,
                                                         const std::function<void()>& announce);

  // Any thread.

  [[nodiscard]] const v1::Device& device() const { return m_device; }
  [[nodiscard]] std::uint32_t window() const { return m_window; }
  [[nodiscard]] worker_client& worker() const { return *m_worker; }
  [[nodiscard]] carrier& entries() const { return *m_carrier; }
  /// A number that no other object of the session has.
  template <typename Id>
  Id new_id() {
    return Id{++m_last_id};
  }
  /// Whether a worker that lives on has ended the session, so that its kernels may still be running on the segments.
  [[nodiscard]] bool was_expelled() const { return m_expelled; }
  /// Ends the session, as if the worker had.
  void hang_up() const;
  common::result<common::segment_id> add_segment(const common::descriptor& segment);

  // One thread at a time.

  /// Gives the entry its place in the sequence.
  void send(v1::Entry& entry);

  // The thread that watches the socket.

  [[nodiscard]] const common::descriptor& socket() const { return m_socket; }
  /// Takes the Notices that have come. Fails, with the reason, once the session has ended.
  common::result<> read_notices();

 private:
  explicit session(common::descriptor socket) : m_socket{std::move(socket)} {}

  common::result<> greet(std::uint32_t device, bool ring, const std::function<void()>& announce);

  common::descriptor m_socket;
  closed_in_children m_guard{m_socket.get()};
  v1::Device m_device;
  std::uint32_t m_window = 0;
  std::unique_ptr<worker_client> m_worker;
  std::unique_ptr<carrier> m_carrier;
  std::atomic<std::uint64_t> m_last_id = 0;
  std::atomic<bool> m_expelled = false;
  /// Held from an offer until the call that claims it has returned.
  std::mutex m_offer_mutex;
  std::uint64_t m_sequence = 0;
  std::string m_encoded;
};

}  // namespace clmux::detail
