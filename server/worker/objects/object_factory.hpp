#pragma once

#include <atomic>
#include <functional>
#include <string_view>

#include "server/worker/dispatcher.hpp"
#include "server/worker/objects/program_cache.hpp"
#include "server/worker/objects/publications.hpp"

namespace clmux::server {

/// What the dispatch thread must not wait for. One thread runs these in order.
using task_list = common::mailbox<std::function<void()>>;

/// Refuses `what` if it is larger than the limit with that key.
common::result<> check_size(std::string_view what, std::uint64_t size, std::string_view key, std::uint64_t limit);

/// Makes sessions' segments, buffers, programs and recorded graphs, within their limits. For gRPC's threads: any call
/// may block.
class object_factory {
 public:
  object_factory(driver& device, dispatcher& dispatch, watchdog& watcher, task_list& background,
                 activity_record& record)
      : m_driver{&device}, m_dispatcher{&dispatch}, m_background{&background}, m_programs{device, watcher, record} {}

  common::result<> add_segment(client_session& session, std::uint64_t number);
  common::result<> create_buffer(client_session& session, const v1::CreateBufferRequest& request,
                                 v1::CreateBufferReply& reply);
  common::result<> publish(client_session& session, const v1::PublishRequest& request, v1::CreateBufferReply& reply);
  /// Whether there is one, which has then been sent.
  common::result<bool> find_published(client_session& session, const std::string& name);
  common::result<> record_graph(client_session& session, const v1::RecordGraphRequest& request);
  common::result<std::shared_ptr<const built_program>> build(client_session& session, v1::BuildRequest request);
  void describe(v1::WorkerUsage& usage) const;

 private:
  /// Charged to the session's user for as long as it lives.
  common::result<std::shared_ptr<device_buffer>> allocate(client_session& session, buffer_request request);
  std::shared_ptr<client_segment> keep(common::mapping memory, pinner* pins);
  common::result<std::shared_ptr<device_buffer>> make_published(client_session& session, const publication& source,
                                                                const v1::Placement& placement);
  /// Gives the device's copy its first contents. The memory then counts as cleared for `owner`.
  common::result<> restore(const std::shared_ptr<device_buffer>& buffer, std::byte* contents, common::session_id owner);

  driver* m_driver;
  dispatcher* m_dispatcher;
  task_list* m_background;
  program_cache m_programs;
  publications m_publications;
  std::atomic<std::uint64_t> m_live_buffers = 0;
  std::atomic<std::uint64_t> m_live_segments = 0;
};

}  // namespace clmux::server
