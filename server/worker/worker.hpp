#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "server/worker/dispatcher.hpp"
#include "server/worker/program_cache.hpp"

namespace clmux::server {

/// One device's sessions, and what they may ask for besides running nodes. Any thread but the dispatch thread may call
/// it. It lives as long as the process.
class worker {
 public:
  /// Starts the threads. `report_end` runs on one of them, once for each session that was opened.
  static common::result<std::unique_ptr<worker>> start(const internal::Start& settings,
                                                       std::function<void(common::session_id)> report_end);

  [[nodiscard]] const v1::Device& device() const { return m_driver->facts(); }

  /// The session has ended at once if it could not be watched.
  std::shared_ptr<client_session> open_session(session_identity identity, common::descriptor socket,
                                               std::optional<session_ring> ring);
  /// Null unless the token is a live session's.
  [[nodiscard]] std::shared_ptr<client_session> find_session(const std::string& token) const;
  [[nodiscard]] internal::Census take_census();
  /// Releases the native queues, if what is running ends soon. Only the exit may follow.
  void stop();

  common::result<> add_segment(client_session& session, std::uint64_t number);
  common::result<> create_buffer(client_session& session, const v1::CreateBufferRequest& request,
                                 v1::CreateBufferReply& reply);
  common::result<std::shared_ptr<const built_program>> build(client_session& session, v1::BuildRequest request);
  common::result<> lease(client_session& session);
  void accept(client_session& session, const v1::EntryBatch& batch);
  void close_session(client_session& session);

 private:
  worker(std::unique_ptr<driver> device, std::uint64_t session_memory);

  static common::result<buffer_request> resolve(session_objects& objects, const v1::CreateBufferRequest& request);

  std::unique_ptr<driver> m_driver;
  std::uint64_t m_session_memory;
  program_cache m_programs;
  std::unique_ptr<dispatcher> m_dispatcher;
  std::promise<void> m_lanes_released;
  /// What the dispatch thread must not wait for. One thread runs these in order.
  common::mailbox<std::function<void()>> m_chores;
  std::atomic<std::uint64_t> m_live_buffers = 0;
  std::atomic<std::uint64_t> m_live_segments = 0;

  mutable std::mutex m_token_mutex;
  std::unordered_map<std::string, std::shared_ptr<client_session>> m_by_token;
};

}  // namespace clmux::server
