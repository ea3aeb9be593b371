#pragma once

#include <atomic>
#include <future>
#include <mutex>
#include <unordered_map>

#include "clmux/v1/objects.pb.h"
#include "common/base/ids.hpp"
#include "common/os/descriptor.hpp"
#include "server/worker/report_queue.hpp"

namespace clmux::server {

/// What the worker asks of the supervisor for a session. Requests keep their order with reports. Each waits for its
/// answer, so the dispatch thread, the background thread and the main thread make none.
class supervisor_requests {
 public:
  /// The descriptor is empty if the answer carries none.
  using answer = common::result<common::descriptor>;

  explicit supervisor_requests(report_queue& reports) : m_reports{&reports} {}

  common::result<> prepare_move(common::session_id session, const internal::Move& move);
  /// The claim lasts as long as the result is held.
  common::result<std::shared_ptr<void>> claim_name(common::session_id session, const v1::PublishRequest& request,
                                                   const common::descriptor& file);
  answer find_name(common::session_id session, const std::string& name);

  /// Any thread.
  void deliver(std::uint64_t number, answer given);

 private:
  [[nodiscard]] internal::Request request_for(common::session_id session);
  answer ask(const internal::Request& request, std::span<const int> attachments = {});

  report_queue* m_reports;
  std::atomic<std::uint64_t> m_last_number = 0;
  std::mutex m_mutex;
  std::unordered_map<std::uint64_t, std::promise<answer>> m_awaited;
};

}  // namespace clmux::server
