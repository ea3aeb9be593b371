// The calls of Admin that only look: status, explanations and recordings.

#include "common/os/process_state.hpp"
#include "server/supervisor/admin/administration.hpp"
#include "server/supervisor/admin/folders.hpp"

namespace clmux::supervisor {
namespace {

using common::session_id;

v1::Explanation explanation_of(const worker& host, const worker::account& open, std::uint64_t question,
                               const peer& viewer) {
  v1::Explanation told;
  *told.mutable_session() = open.status;
  const internal::PendingReport& pending_report = open.pending_report;
  if (pending_report.question().number() < question) return told;
  *told.mutable_in_worker() = pending_report.in_worker();
  if (pending_report.has_in_client()) *told.mutable_in_client() = pending_report.in_client();
  told.set_building(pending_report.building());
  told.set_awaits_lease(pending_report.awaits_lease());
  const auto holder = host.sessions().find(session_id{pending_report.lease_holder()});
  if (holder != host.sessions().end() && viewer.oversees(holder->second.status.uid()))
    told.set_lease_holder(holder->second.status.pid());
  return told;
}

}  // namespace

void administration::get_status(const peer& viewer, const v1::GetStatusRequest& request,
                                const delivery<v1::Status>& deliver) {
  std::vector<worker*> visible;
  for (const auto& each : m_pool.workers()) {
    if (may_see(viewer, each.key)) visible.push_back(&each.process);
  }
  after_census(visible, [this, viewer, request, deliver](std::uint64_t census) {
    v1::Status status = describe(viewer, census);
    if (request.accounts()) *status.mutable_accounts() = m_pool.watchers().books.seen_by(viewer);
    if (request.folders()) describe_folders(viewer.worker_uid(), m_state_directory, status);
    deliver(status);
  });
}

v1::Status administration::describe(const peer& viewer, std::uint64_t census) const {
  v1::Status status;
  status.set_time_ns(common::now_ns());
  describe_devices(status);
  m_grants.describe(viewer, status);
  for (const auto& [key, counted] : m_pool.workers()) {
    if (!may_see(viewer, key)) continue;
    v1::WorkerStatus& entry = key.role == worker_role::spare ? *status.add_spare_workers() : *status.add_workers();
    entry.set_pid(static_cast<std::uint32_t>(counted.pid()));
    entry.set_device(key.device);
    if (key.uid) entry.set_uid(*key.uid);
    entry.set_label(key.label);
    if (counted.confinement()) *entry.mutable_confinement() = *counted.confinement();
    entry.set_backend(backend_name(counted.backend().backend()));
    entry.set_why_not_cuda(counted.backend().why_not_cuda());
    if (const auto process = common::look_up_process(counted.pid())) {
      entry.set_resident_bytes(process->resident_bytes);
      entry.set_cpu_time_ns(process->cpu_time_ns);
    }
    // An answer to a later census serves every earlier one.
    entry.set_responding(counted.census().number() >= census);
    if (entry.responding()) *entry.mutable_usage() = counted.census().worker();
    for (const auto& [session, account] : counted.sessions()) {
      if (viewer.oversees(account.status.uid())) *status.add_sessions() = account.status;
    }
  }
  std::sort(status.mutable_sessions()->pointer_begin(), status.mutable_sessions()->pointer_end(),
            [](const auto* left, const auto* right) { return left->id() < right->id(); });
  return status;
}

void administration::describe_devices(v1::Status& status) const {
  const std::vector<bool> health = m_pool.health();
  for (const device_state& device : m_pool.devices()) {
    const v1::Device& listed = device.plan.start.device();
    v1::DeviceStatus& entry = *status.add_devices();
    entry.set_index(listed.index());
    entry.set_name(listed.name());
    entry.set_serving(health.at(listed.index()));
    entry.set_drained(device.drained != supervisor::drain::no);
    *entry.mutable_tally() = m_pool.watchers().books.total_of(listed.index());
  }
  for (const auto& [key, host] : m_pool.workers()) {
    v1::DeviceStatus& entry = *status.mutable_devices(static_cast<int>(key.device));
    entry.set_workers(entry.workers() + 1);
    entry.set_sessions(entry.sessions() + host.sessions().size());
    for (const auto& [session, account] : host.sessions())
      entry.set_buffer_bytes(entry.buffer_bytes() + account.status.usage().buffer_bytes());
  }
}

void administration::explain(const peer& viewer, const v1::ExplainRequest& request,
                             const delivery<v1::ExplainReply>& deliver) {
  v1::Target target = request.target();
  // The client's graph spans all of its sessions.
  if (const auto named = find_sessions(viewer, target); named && named->front().account->status.pid() != 0)
    target.set_pid(named->front().account->status.pid());
  const auto find = [this, viewer, target] { return find_sessions(viewer, target); };
  const auto asked = find();
  if (!asked) return deliver(refusal<v1::ExplainReply>(asked.error()));
  const std::uint64_t question = ++m_last_census;
  for (const auto& [host, account] : *asked) host->ask(session_id{account->status.id()}, question);

  const auto is_answered = [find, question] {
    const auto found = find();
    return !found || std::all_of(found->begin(), found->end(), [&](const found_session& each) {
      return each.account->pending_report.question().number() >= question &&
             each.account->pending_report.has_in_client();
    });
  };
  await(is_answered, [find, question, viewer, deliver] {
    const auto found = find();
    if (!found) return deliver(refusal<v1::ExplainReply>(found.error()));
    v1::ExplainReply reply;
    for (const auto& [host, account] : *found)
      *reply.add_sessions() = explanation_of(*host, *account, question, viewer);
    deliver(reply);
  });
}

void administration::start_recording(const peer& viewer, const v1::StartRecordingRequest& request,
                                     const delivery<v1::StartRecordingReply>& deliver) {
  if (const auto started = m_pool.watchers().traces.start(viewer, request); !started)
    return deliver(refusal<v1::StartRecordingReply>(started.error()));
  std::vector<worker*> affected;
  for (const auto& each : m_pool.workers()) {
    if (each.process.update_tracing()) affected.push_back(&each.process);
  }
  after_census(affected, [deliver](std::uint64_t) { deliver({}); });
}

void administration::read_recording(const peer& viewer, const v1::ReadRecordingRequest& request,
                                    const delivery<v1::ReadRecordingReply>& deliver) {
  if (!request.finish()) return deliver(m_pool.watchers().traces.take(viewer));
  const auto count_covered = [this, viewer](const worker& host) {
    return static_cast<std::uint64_t>(std::count_if(host.sessions().begin(), host.sessions().end(), [&](auto& each) {
      return m_pool.watchers().traces.covers(viewer, each.second.as_recordable());
    }));
  };
  std::vector<worker*> holding;
  for (const auto& each : m_pool.workers()) {
    if (count_covered(each.process) != 0) holding.push_back(&each.process);
  }
  std::set<pid_t> asked;
  for (const worker* each : holding) asked.insert(each->pid());
  after_census(holding, [this, viewer, deliver, count_covered, asked](std::uint64_t census) {
    v1::ReadRecordingReply reply = m_pool.watchers().traces.take(viewer);
    for (const auto& [key, host] : m_pool.workers()) {
      if (asked.contains(host.pid()) && host.census().number() < census)
        reply.set_cut_short(reply.cut_short() + count_covered(host));
    }
    m_pool.stop_recording(viewer);
    deliver(reply);
  });
}

}  // namespace clmux::supervisor
