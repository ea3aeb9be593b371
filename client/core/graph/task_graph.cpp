#include "client/core/graph/task_graph.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "client/core/graph/graph_reports.hpp"
#include "client/core/graph/staging.hpp"
#include "common/base/clock.hpp"
#include "common/base/driver_status.hpp"
#include "common/protocol/pending_graph.hpp"

namespace clmux::detail {
namespace {

using common::error_code;
using common::gate;
using common::node_id;

common::error failure_in_worker(const node& failed, const common::completion_record& record) {
  const std::string subject = describe(failed);
  const auto cannot_move = [&](error_code code, std::string_view cause, std::string_view cure) {
    return common::error{
        .code = code,
        .message = fmt::format("{} needs what the CUDA back end lacks, such as images, and this process cannot move to "
                               "an OpenCL worker, as {} ({}, or have `backend = 'opencl'` set for the device)",
                               subject, cause, cure),
        .is_refusal = std::get<device_work>(failed.work).may_be_refused};
  };
  switch (record.outcome) {
    case v1::OUTCOME_DRIVER_ERROR:
    case v1::OUTCOME_REFUSED:
      return {.code = error_code::runtime,
              .message = fmt::format("{} failed in the driver with {}", subject,
                                     common::driver_status_text(record.driver_status)),
              .driver_status = record.driver_status,
              .is_refusal = record.outcome == v1::OUTCOME_REFUSED && std::get<device_work>(failed.work).may_be_refused};
    case v1::OUTCOME_NO_LANE:
      return {error_code::limit_exceeded, subject +
                                              " could not start at once under the lease, as kernels hold all the "
                                              "device's `lanes` (configure more, or run fewer at once)"};
    case v1::OUTCOME_LEASE_EXPIRED:
      return {error_code::limit_exceeded, subject +
                                              " did not start, as the lease had kept another process waiting for the "
                                              "daemon's `lease_time` (take a new lease)"};
    case v1::OUTCOME_MOVE_BARRED:
      return cannot_move(error_code::feature_not_supported, "it holds a lease or is on a board",
                         "launch it once before taking a lease, unset CLMUX_LEASE");
    case v1::OUTCOME_MOVE_WORKER_LIMIT:
      return cannot_move(error_code::limit_exceeded, "the daemon's `user_workers` or open files allow no more workers",
                         "use fewer labels at once, have the limit raised");
    case v1::OUTCOME_MOVE_NO_WORKER:
      return cannot_move(error_code::runtime, "none could be started", "see the daemon's log");
    case v1::OUTCOME_MOVE_OVER_LIMIT:
      return cannot_move(error_code::limit_exceeded,
                         "what it holds would pass `session_memory`, `user_memory` or `session_objects` there",
                         "release buffers, have the limit raised");
    case v1::OUTCOME_MOVE_NOT_SAVED:
      return cannot_move(error_code::memory_allocation, "its buffers could not be saved in the host's memory",
                         "free some memory, see the daemon's log");
    case v1::OUTCOME_MOVE_HAS_POINTERS:
      return cannot_move(error_code::feature_not_supported, "it has SVM or USM, whose addresses need CUDA",
                         "free that first, use buffers instead");
    default: return {error_code::runtime, subject + " did not run, as the device could not prepare its memory"};
  }
}

/// Dooms the node if one of its `usm_writers` has failed and may have left memory half written. Returns whether one
/// has.
bool doom_if_writer_failed(node& subject) {
  bool any = false;
  for (const node_ref& writer : subject.usm_writers) {
    if (!writer->has_spoilt_memory()) continue;
    subject.doom(writer->failure);
    any = true;
  }
  return any;
}

/// Marks the USM that a failed node was to write, so that later readers of it fail too.
void spoil_memory(const node& failed) {
  for (const use& used : failed.uses) {
    if (!changes_contents(used.kind) || (used.is_input && (!failed.has_started() || failed.was_left_out))) continue;
    if (used.data->order() == storage::ordering::by_user) used.data->whereabouts().blame(used.range, failed.state);
  }
}

void doom_if_link_has_lost(node& offered, const link& through) {
  offered.doom(through.ended_by);
  const std::uint64_t epoch = std::get<device_work>(offered.work).epoch;
  if (epoch != 0 && epoch != through.epoch) offered.doom(data_went_with_worker());
}

/// Staging an overwrite gives the old contents up.
bool has_given_up_contents(const node& subject) {
  return subject.staged && std::ranges::count(subject.uses, use_kind::overwrite, &use::kind) != 0;
}

/// A marker or a small transfer goes to the worker only to keep its place among commands that are there.
void move_to_host_if_quicker(node& offered) {
  const auto& work = std::get<device_work>(offered.work);
  const link& through = *work.through;
  if ((!work.is_marker && work.ordinary.empty()) || offered.staged || !(offered.is_free() || through.ended_by)) return;
  if (work.is_marker) return static_cast<void>(offered.work.emplace<no_work>());

  const use& used = offered.uses.front();
  const bool reads = used.kind == use_kind::read;
  if (through.memory != place::segment && !through.ended_by &&
      !(reads && used.data->whereabouts().is_in_segment(used.range)))
    return;
  std::byte* const inside = used.data->known_host_data() + used.range.offset;
  const auto [from, to] = reads ? std::pair{inside, work.ordinary.data()} : std::pair{work.ordinary.data(), inside};
  offered.stages_late = !reads;
  offered.work =
      copy_work{[from = from, to = to, size = used.range.size] { std::memcpy(to, from, size); }, used.range.size};
}

}  // namespace

void task_graph::add(node_request&& request) {
  add_history_edges(request);
  const node_id id{++m_last_id};
  node& added = m_nodes.try_emplace(id, std::move(request)).first->second;
  added.state->id = id;
  added.state->unfinished = &added;
  if (auto* work = std::get_if<device_work>(&added.work)) work->leased = work->through->leases != 0;
  join_group(added);
  m_order.add(added);
  add_edges(added, added.dependencies);
  added.dependencies.clear();
}

void task_graph::add_history_edges(node_request& request) {
  const auto is_ordered = [](const use& used) { return used.data->order() == storage::ordering::by_use; };
  if (std::ranges::none_of(request.uses, is_ordered)) return;
  const access_history::joiner join = [this, &request](const dependency_list& joined) {
    node_request marker{.dependencies = joined, .kind = "a join"};
    if (const auto* work = std::get_if<device_work>(&request.work)) marker.work = marker_on(work->through);
    const node_ref state = marker.state;
    add(std::move(marker));
    return state;
  };
  for (const use& used : request.uses) {
    if (is_ordered(used)) used.data->history().collect(used.range, used.kind, request.dependencies, join);
  }
  for (const use& used : request.uses) {
    if (is_ordered(used)) used.data->history().record(used.range, used.kind, request.state);
  }
}

void task_graph::join_group(node& added) {
  added.rank = added.state->id;
  if (added.group != nullptr) {
    if (added.group->unfinished.empty()) added.group->self = added.group->shared_from_this();
    return added.group->unfinished.push_back(added);
  }
  const auto principal = m_nodes.find(added.on_behalf_of);
  if (principal == m_nodes.end() || principal->second.group == nullptr) return;
  added.group = principal->second.group;
  added.rank = principal->second.rank;
  added.group->unfinished.insert(added.group->unfinished.iterator_to(principal->second), added);
}

void task_graph::leave_group(node& done) {
  if (done.group == nullptr) return;
  done.group->unfinished.erase(done.group->unfinished.iterator_to(done));
  if (done.group->unfinished.empty()) m_mutex->drop_unlocked(std::move(done.group->self));
}

void task_graph::add_edges(node& target, dependency_list& dependencies) {
  // One edge from each node, passing failure if any of its duplicates does.
  std::sort(dependencies.begin(), dependencies.end(), [](const dependency& left, const dependency& right) {
    return std::tie(left.on->id, right.passes_failure) < std::tie(right.on->id, left.passes_failure);
  });
  const node_state* previous = nullptr;
  for (const dependency& needed : dependencies) {
    if (needed.on.get() == std::exchange(previous, needed.on.get())) continue;
    node* from = needed.on->unfinished;
    if (from == nullptr) {
      if (needed.passes_failure) target.doom(needed.on->failure);
      continue;
    }
    if (traced_link != nullptr && target.traced_after.size() < common::max_named_predecessors)
      target.traced_after.push_back(common::raw(needed.on->id));
    // A worker keeps the order of its own nodes; a host node is offered early so that its downloads can follow them.
    const link* source = link_for(*from);
    const bool early = source != nullptr && (link_for(target) == nullptr || link_for(target) == source);
    m_order.add_edge(target, {from, early ? gate::started : gate::ended, needed.passes_failure});
  }
}

void task_graph::begin_host_node(node_id id) {
  node& begun = m_nodes.at(id);
  if (begun.state->start_ns == 0) begun.state->start_ns = common::now_ns();
  if (!begun.doomed_by()) begun.state->status = node_status::running;
  has_changed = true;
}

void task_graph::end_host_node(node_id id, host_outcome outcome) {
  node& done = m_nodes.at(id);
  done.state->end_ns = outcome.end_ns;
  if (!outcome.thrown) return end(done);
  if (done.group == nullptr || !done.reports_failure)
    m_mutex->drop_unlocked(std::make_shared<std::exception_ptr>(outcome.thrown));
  end(done,
      command_error{{error_code::runtime, describe(done) + " threw: " + outcome.reason}, std::move(outcome.thrown)});
}

void task_graph::cancel_hold(node_id id) {
  m_nodes.at(id).doom(std::make_shared<const common::error>(common::error{error_code::cancelled, "it was cancelled"}));
  end_host_node(id, {});
}

void task_graph::reap(link& from) {
  if (from.is_paused) return;
  m_completions.clear();
  from.entries().exchange(m_completions);
  for (const common::completion_record& record : m_completions) {
    for (std::uint64_t earlier = record.node - record.preceding; earlier != record.node; ++earlier)
      complete(from, {earlier, record.start_ns, record.start_ns});
    complete(from, record);
  }
}

void task_graph::complete(link& from, const common::completion_record& record) {
  node& done = m_nodes.at(node_id{record.node});
  done.state->start_ns = record.start_ns;
  done.state->end_ns = record.end_ns;
  done.state->estimated = record.estimated != 0;
  if (record.outcome == v1::OUTCOME_SUCCEEDED) return end(done);

  done.was_left_out = record.outcome != v1::OUTCOME_DRIVER_ERROR;
  v1::Entry entry;
  entry.set_acknowledge_failure(record.node);
  from.remote->send(entry);
  const bool inherited = record.outcome == v1::OUTCOME_DEPENDENCY_FAILED && done.doomed_by();
  end(done, inherited ? std::nullopt : std::optional{command_error{failure_in_worker(done, record)}});
}

void task_graph::advance(std::span<const std::shared_ptr<link>> links) {
  for (bool sent = true; sent;) {
    while (node* offered = m_order.next_offer()) consider(*offered);
    sent = false;
    for (const std::shared_ptr<link>& through : links) {
      while (node* ready = through->is_paused ? nullptr : through->window.admit_from_backlog()) {
        send(*ready, *through);
        sent = true;
      }
    }
  }
}

void task_graph::consider(node& offered) {
  if (link_for(offered) != nullptr) move_to_host_if_quicker(offered);
  link* through = link_for(offered);
  if (through != nullptr && through->ended_by && !offered.doomed_by() && is_saved_download(offered)) {
    if (!offered.is_free()) return m_order.defer(offered);
    download_saved(offered);
    return end(offered);
  }
  if (through != nullptr) doom_if_link_has_lost(offered, *through);
  doom_if_writer_failed(offered);
  if (through != nullptr && through->is_paused && !offered.doomed_by()) return;
  if (offered.stages_late && !offered.staged) {
    if (!offered.is_free()) return m_order.defer(offered);
    offered.state->start_ns = common::now_ns();
  }
  if (through != nullptr && !offered.is_free()) {
    // A small write takes its bytes as it is sent, and one of its predecessors may be a read that has yet to bring
    // them.
    const auto& work = std::get<device_work>(offered.work);
    if (work.is_staged(wire::direction::upload) && through->window.will_write_to(work.ordinary))
      return m_order.defer(offered);
  }
  if (!offered.staged && !offered.doomed_by() && stage(*this, offered)) return;
  if (through != nullptr && !offered.doomed_by()) {
    if (through->window.admit(offered)) return send(offered, *through);
    if (offered.is_free()) return;
  }
  // A node that will not run still ends after its predecessors, so that order passes through it.
  if (!offered.is_free()) return m_order.defer(offered);
  start_on_host(offered);
}

void task_graph::start_on_host(node& offered) {
  const node_id id = offered.state->id;
  const bool runs = !offered.doomed_by();
  if (auto* work = std::get_if<host_work>(&offered.work)) {
    m_order.start(offered);
    jobs.push_back({id, std::exchange(work->task, nullptr), runs});
    return;
  }
  auto* copy = runs ? std::get_if<copy_work>(&offered.work) : nullptr;
  if (copy != nullptr && copy->bytes > small_copy_size) {
    m_order.start(offered);
    host_job job{id, std::move(copy->task)};
    return copy->bytes <= brief_copy_size ? brief_jobs.push_back(std::move(job)) : jobs.push_back(std::move(job));
  }
  begin_host_node(id);
  if (runs && std::holds_alternative<host_hold>(offered.work)) return m_order.start(offered);
  if (copy != nullptr) copy->task();
  offered.state->end_ns = common::now_ns();
  end(offered);
}

void task_graph::send(node& ready, link& through) {
  through.window.send(ready);
  m_order.start(ready);
}

void task_graph::end(node& done, std::optional<command_error> own) {
  const bool has_spoilt_input = doom_if_writer_failed(done);
  const common::failure cause = own ? std::make_shared<const common::error>(own->described) : done.doomed_by();
  if (cause && cause->code != error_code::cancelled) {
    if (done.group != nullptr && done.reports_failure) {
      done.group->errors.push_back(own ? std::move(*own)
                                       : command_error{consequence_of(*cause, describe(done) + " did not complete")});
    }
    if (cause->is_refusal && done.group != nullptr && done.group->refusals) {
      refusal_log& log = *done.group->refusals;
      log.untold.push_back({done.group->weak_from_this(), cause, ++log.count});
    }
    done.state->changed_nothing = cause->is_refusal && !has_spoilt_input && !has_given_up_contents(done);
    if (!done.state->changed_nothing) spoil_memory(done);
  }
  if (const auto* work = std::get_if<device_work>(&done.work)) {
    if (done.has_started()) work->through->window.remove(done);
    if (!cause && work->is_staged(wire::direction::download))
      std::memcpy(work->ordinary.data(), work->host, work->ordinary.size());
  }
  leave_group(done);
  node_state& state = *done.state;
  state.failure = cause;
  state.unfinished = nullptr;
  if (traced_link != nullptr) report_spans(*traced_link, done, m_dropped_spans);
  state.status.store(node_status::ended, std::memory_order_release);
  m_order.end(done, cause);
  m_nodes.erase(node_id{state.id});
  has_changed = true;
}

}  // namespace clmux::detail
