#pragma once

#include <list>

#include "clmux/v1/control.pb.h"
#include "common/protocol/wire_error.hpp"
#include "server/supervisor/admin/drains.hpp"
#include "server/supervisor/admin/grants.hpp"

namespace clmux::supervisor {

template <typename Reply>
using delivery = std::function<void(const Reply&)>;

/// Carries out the calls of Control and Admin. It belongs to the loop's thread.
class administration {
 public:
  using reloader = std::function<v1::ReloadReply()>;

  administration(event_loop& loop, worker_pool& pool, limit_policy& limits, grants& granted,
                 std::optional<std::string> state_directory, reloader reload)
      : m_loop{loop},
        m_pool{pool},
        m_limits{limits},
        m_grants{granted},
        m_state_directory{std::move(state_directory)},
        m_reload{std::move(reload)} {}

  common::result<> keep_drains_in(const std::string& directory) { return m_drains.keep_in(directory); }

  [[nodiscard]] v1::Totals totals() const;

  // Each delivers once the workers concerned have done their part, or time is up.
  void change_limits(const peer& author, const v1::ChangeLimitsRequest& request,
                     const delivery<v1::ChangeLimitsReply>& deliver);
  void end_sessions(const peer& author, const v1::EndSessionsRequest& request,
                    const delivery<v1::EndSessionsReply>& deliver);
  void reload(const peer& author, const v1::ReloadRequest& request, const delivery<v1::ReloadReply>& deliver);
  void drain(const peer& author, const v1::DrainRequest& request, const delivery<v1::DrainReply>& deliver);
  void make_grant(const peer& author, const v1::MakeGrantRequest& request, const delivery<v1::MakeGrantReply>& deliver);
  void end_grant(const peer& author, const v1::EndGrantRequest& request, const delivery<v1::EndGrantReply>& deliver);

  // observation.cpp: those that change nothing for the clients.
  void get_status(const peer& viewer, const v1::GetStatusRequest& request, const delivery<v1::Status>& deliver);
  void explain(const peer& viewer, const v1::ExplainRequest& request, const delivery<v1::ExplainReply>& deliver);
  void start_recording(const peer& viewer, const v1::StartRecordingRequest& request,
                       const delivery<v1::StartRecordingReply>& deliver);
  void read_recording(const peer& viewer, const v1::ReadRecordingRequest& request,
                      const delivery<v1::ReadRecordingReply>& deliver);

  /// For each change in the pool.
  void review();

 private:
  struct found_session {
    worker* host;
    const worker::account* account;
  };

  struct pending_call {
    std::function<bool()> is_done;
    task finish;
    watch deadline;
  };

  template <typename Reply>
  static Reply refusal(const common::error& cause) {
    Reply reply;
    common::to_wire(cause, *reply.mutable_error());
    return reply;
  }
  static bool may_see(const peer& viewer, const tenancy& key) {
    return !key.uid || viewer.administrator || key.uid == viewer.worker_uid();
  }

  /// The oldest first. It fails if `viewer` may see none.
  [[nodiscard]] common::result<std::vector<found_session>> find_sessions(const peer& viewer,
                                                                         const v1::Target& target) const;
  /// The sessions that `clmuxctl end` is to end. If the target is a user or a label, finding none is not an error.
  [[nodiscard]] common::result<std::vector<found_session>> find_condemned(const peer& author,
                                                                          const v1::EndSessionsRequest& request) const;
  /// Changes the policy, and returns the limits that the target then has.
  common::result<v1::Limits> apply(const peer& author, const v1::ChangeLimitsRequest& request);
  [[nodiscard]] v1::Status describe(const peer& viewer, std::uint64_t census) const;
  void describe_devices(v1::Status& status) const;

  /// A **census** asks workers to report once they have carried out all earlier orders. `finish` is given the census's
  /// number.
  void after_census(const std::vector<worker*>& asked, const std::function<void(std::uint64_t)>& finish);
  void await(std::function<bool()> is_done, task finish);

  event_loop& m_loop;
  worker_pool& m_pool;
  limit_policy& m_limits;
  grants& m_grants;
  std::optional<std::string> m_state_directory;
  reloader m_reload;
  drains m_drains{m_pool};
  /// Questions are numbered with the censuses.
  std::uint64_t m_last_census = 0;
  std::list<pending_call> m_pending;
};

}  // namespace clmux::supervisor
