#pragma once

#include <atomic>
#include <functional>
#include <string_view>

#include "server/worker/dispatcher.hpp"
#include "server/worker/objects/publications.hpp"
#include "server/worker/objects/segment_factory.hpp"
#include "server/worker/programs/program_cache.hpp"
#include "server/worker/supervisor_requests.hpp"

namespace clmux::server {

/// Refuses `what` if it is larger than the limit with that key.
common::result<> check_size(std::string_view what, std::uint64_t size, std::string_view key, std::uint64_t limit);

/// Makes sessions' segments, buffers, programs and recorded graphs, within their limits. For gRPC's threads: any call
/// may block.
class object_factory {
 public:
  /// `take_back_spares` releases the spare buffers of all sessions, and returns whether there were any.
  object_factory(driver& device, dispatcher& dispatch, watchdog& watcher, task_list& background,
                 supervisor_requests& supervisor, activity_record& record, build_site builds,
                 std::function<bool()> take_back_spares)
      : m_driver{&device},
        m_dispatcher{&dispatch},
        m_supervisor{&supervisor},
        m_take_back_spares{std::move(take_back_spares)},
        m_segments{device, dispatch.pins(), background},
        m_programs{device, watcher, record, std::move(builds)} {}

  common::result<> add_segment(client_session& session, const v1::AddSegmentRequest& request) {
    return m_segments.add(session, request);
  }
  common::result<std::vector<v1::CreateBufferReply>> create_buffers(
      client_session& session, std::span<const v1::CreateBufferRequest* const> requests);
  common::result<> publish(client_session& session, const v1::PublishRequest& request, v1::CreateBufferReply& reply);
  /// Whether there is one, which has then been sent.
  common::result<bool> find_published(client_session& session, const std::string& name);
  common::result<> record_graph(client_session& session, const v1::RecordGraphRequest& request);
  /// `has_gone` tells whether the caller no longer waits.
  common::result<std::shared_ptr<const built_program>> build(client_session& session, v1::BuildRequest request,
                                                             const std::function<bool()>& has_gone);
  void describe(v1::WorkerUsage& usage) const;
  [[nodiscard]] program_cache& programs() { return m_programs; }
  [[nodiscard]] driver& device() const { return *m_driver; }

 private:
  struct first_contents {
    std::shared_ptr<device_buffer> buffer;
    segment_range source;
  };

  /// Tries again without the spare buffers, if `make` fails.
  template <typename Make>
  std::invoke_result_t<Make> with_room(client_session& session, Make make);
  common::result<std::shared_ptr<device_buffer>> make_buffer(client_session& session,
                                                             const v1::CreateBufferRequest& request);
  /// `size` is charged to the session's user for as long as it lives.
  common::result<std::shared_ptr<device_buffer>> allocate(client_session& session, buffer_request request,
                                                          std::uint64_t size, lasting_total::share in_session);
  common::result<std::shared_ptr<device_buffer>> make_published(client_session& session, const publication& source,
                                                                const v1::Placement& placement);
  /// Gives the device's copies their first contents. The memory then counts as cleared for `owner`.
  common::result<> restore(const std::vector<first_contents>& contents, common::session_id owner);

  driver* m_driver;
  dispatcher* m_dispatcher;
  supervisor_requests* m_supervisor;
  std::function<bool()> m_take_back_spares;
  segment_factory m_segments;
  program_cache m_programs;
  publications m_publications;
  std::atomic<std::uint64_t> m_live_buffers = 0;
  std::atomic<std::uint64_t> m_last_graph = 0;
};

}  // namespace clmux::server
