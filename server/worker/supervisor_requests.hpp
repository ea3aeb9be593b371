#pragma once

#include <atomic>
#include <future>
#include <mutex>
#include <unordered_map>

#include "clmux/v1/objects.pb.h"
#include "common/base/ids.hpp"
#include "common/os/descriptor.hpp"
#include "server/device/slab_keeper.hpp"
#include "server/worker/report_queue.hpp"

namespace clmux::server {

/// What the worker asks of the supervisor for a session. Requests keep their order with reports. Each waits for its
/// answer, so the dispatch thread, the background thread and the main thread make none.
class supervisor_requests final : public slab_keeper {
 public:
  struct granted {
    /// Empty if the answer carries none.
    common::descriptor file;
    internal::Slab slab;
  };
  using answer = common::result<granted>;

  explicit supervisor_requests(report_queue& reports) : m_reports{&reports} {}

  common::result<> prepare_move(common::session_id session, const internal::Move& move);
  /// The claim lasts as long as the result is held.
  common::result<std::shared_ptr<void>> claim_name(common::session_id session, const v1::PublishRequest& request,
                                                   const common::descriptor& file);
  /// Empty if nothing has that name.
  common::result<common::descriptor> find_name(common::session_id session, const std::string& name);

  void keep(common::session_id owner, const slab& kept) override;
  common::result<slab> claim(common::session_id owner, std::uint64_t inside) override;
  void release(common::session_id owner, std::uint64_t name) override;
  /// Frees the slabs that the session has not claimed.
  void end_claims(common::session_id session);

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
