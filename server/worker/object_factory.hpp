#pragma once

#include <atomic>
#include <functional>
#include <string_view>

#include "server/worker/dispatcher.hpp"
#include "server/worker/program_cache.hpp"

namespace clmux::server {

/// What the dispatch thread must not wait for. One thread runs these in order.
using chore_list = common::mailbox<std::function<void()>>;

/// Refuses `what` if it is larger than the limit with that key.
common::result<> check_size(std::string_view what, std::uint64_t size, std::string_view key, std::uint64_t limit);

/// Makes sessions' segments, buffers and programs, within their limits. For gRPC's threads: any call may block.
class object_factory {
 public:
  object_factory(driver& device, dispatcher& dispatch, warden& watcher, chore_list& chores, activity_record& record)
      : m_driver{&device}, m_dispatcher{&dispatch}, m_chores{&chores}, m_programs{device, watcher, record} {}

  common::result<> add_segment(client_session& session, std::uint64_t number);
  common::result<> create_buffer(client_session& session, const v1::CreateBufferRequest& request,
                                 v1::CreateBufferReply& reply);
  common::result<std::shared_ptr<const built_program>> build(client_session& session, v1::BuildRequest request);
  void describe(v1::WorkerUsage& usage) const;

 private:
  /// Charged to the session's user for as long as it lives.
  common::result<std::shared_ptr<device_buffer>> allocate(client_session& session, buffer_request request);
  common::result<> restore(client_session& session, const std::shared_ptr<device_buffer>& buffer,
                           const v1::SegmentRef& contents);

  driver* m_driver;
  dispatcher* m_dispatcher;
  chore_list* m_chores;
  program_cache m_programs;
  std::atomic<std::uint64_t> m_live_buffers = 0;
  std::atomic<std::uint64_t> m_live_segments = 0;
};

}  // namespace clmux::server
