#include "client/core/graph/task_graph.hpp"

#include <algorithm>
#include <utility>

#include "common/base/clock.hpp"
#include "common/base/driver_status.hpp"
#include "common/protocol/pending_graph.hpp"

namespace clmux::detail {
namespace {

using common::error_code;
using common::gate;
using common::node_id;

/// The last quarter of the window is kept for nodes with no unfinished predecessor, so that no chain can block them.
bool has_room(const link& through, bool is_free) {
  const std::uint32_t window = through.remote->window();
  return through.outstanding < (is_free ? window : window - window / 4);
}

common::error failure_in_worker(const node& failed, const common::completion_record& record) {
  const std::string subject = describe(failed);
  switch (record.outcome) {
    case v1::OUTCOME_DRIVER_ERROR:
      return {error_code::runtime,
              fmt::format("{} failed in the driver with {}", subject, common::driver_status_text(record.driver_status)),
              0, record.driver_status};
    case v1::OUTCOME_NO_LANE:
      return {error_code::limit_exceeded, subject +
                                              " could not start at once under the lease, as kernels hold all the "
                                              "device's `lanes` (configure more, or run fewer at once)"};
    case v1::OUTCOME_LEASE_EXPIRED:
      return {error_code::limit_exceeded, subject +
                                              " did not start, as the lease had kept another process waiting for the "
                                              "daemon's `lease_time` (take a new lease)"};
    default: return {error_code::runtime, subject + " did not run, as the device could not prepare its memory"};
  }
}

}  // namespace

/// Adds the transfers of one storage for one node.
class task_graph::stager final : public transfer_planner {
 public:
  stager(task_graph& graph, const node& user, const std::shared_ptr<storage>& data)
      : m_graph{&graph}, m_user{&user}, m_data{&data} {}

  [[nodiscard]] bool is_reachable(place device) const override { return (*m_data)->binding_at(device) != nullptr; }

  node_ref download(place device, byte_range range, const dependency_list& writers,
                    const dependency_list& arrivals) override {
    dependency_list after = arrivals;
    if ((*m_data)->order() == storage::ordering::by_use) {
      after.insert(after.end(), writers.begin(), writers.end());
    } else {
      // Any of the kernels that were given the allocation may be the writer: the user's edges say which matter.
      m_graph->m_order.for_each_unfinished(m_user->state->id, [&](const common::edge& edge) {
        after.add(m_graph->m_nodes.at(edge.from)->state, false);
      });
    }
    return add(device, range, std::move(after), &v1::Node::mutable_download, "a download");
  }

  node_ref upload(place device, byte_range range, const dependency_list& after) override {
    return add(device, range, after, &v1::Node::mutable_upload, "an upload");
  }

 private:
  node_ref add(place device, byte_range range, dependency_list after, v1::Transfer* (v1::Node::*direction)(),
               const char* kind) {
    const storage::binding& bound = *(*m_data)->binding_at(device);
    device_work work{.through = bound.through, .host = (*m_data)->known_host_data()};
    v1::Transfer& transfer = *(work.command.*direction)();
    transfer.set_buffer(common::raw(bound.id));
    transfer.set_offset(range.offset);
    transfer.set_size(range.size);
    const auto state = std::make_shared<node_state>();
    // Its user ends after it and holds the storage, so it needs no use of its own.
    m_graph->add({.work = std::move(work), .dependencies = std::move(after), .state = state, .kind = kind});
    return state;
  }

  task_graph* m_graph;
  const node* m_user;
  const std::shared_ptr<storage>* m_data;
};

void task_graph::add(node_request&& request) {
  const node_id id{++m_last_id};
  node& added = *m_nodes.emplace(id, std::make_unique<node>(std::move(request))).first->second;
  added.state->id = id;
  if (auto* work = std::get_if<device_work>(&added.work)) work->command.set_leased(work->through->leases != 0);
  join_group(added);
  for (const use& used : added.uses) {
    if (used.data->order() == storage::ordering::by_use)
      used.data->history().collect(used.range, used.kind, added.dependencies);
  }
  for (const use& used : added.uses) {
    if (used.data->order() == storage::ordering::by_use)
      used.data->history().record(used.range, used.kind, added.state);
  }
  m_order.add(id);
  add_edges(added, added.dependencies);
  added.dependencies = {};
}

void task_graph::join_group(node& added) {
  added.rank = added.state->id;
  if (added.group) return added.group->unfinished.push_back(added);
  const auto principal = m_nodes.find(added.on_behalf_of);
  if (principal == m_nodes.end() || !principal->second->group) return;
  added.group = principal->second->group;
  added.rank = principal->second->rank;
  added.group->unfinished.insert(added.group->unfinished.iterator_to(*principal->second), added);
}

void task_graph::add_edges(node& target, dependency_list& dependencies) {
  // One edge from each node, passing failure if any of its duplicates does.
  std::sort(dependencies.begin(), dependencies.end(), [](const dependency& left, const dependency& right) {
    return std::tie(left.on->id, right.passes_failure) < std::tie(right.on->id, left.passes_failure);
  });
  const node_state* previous = nullptr;
  for (const dependency& needed : dependencies) {
    if (needed.on.get() == std::exchange(previous, needed.on.get())) continue;
    if (needed.on->has_ended()) {
      if (needed.passes_failure) m_order.doom(target.state->id, needed.on->failure);
      continue;
    }
    if (traced_link != nullptr && target.traced_after.size() < common::max_named_predecessors)
      target.traced_after.push_back(common::raw(needed.on->id));
    // A worker keeps the order of its own nodes; a host node is offered early so that its downloads can follow them.
    const link* from = link_of(needed.on->id);
    const bool early = from != nullptr && (link_for(target) == nullptr || link_for(target) == from);
    m_order.add_edge(target.state->id, {needed.on->id, early ? gate::started : gate::ended, needed.passes_failure});
  }
}

void task_graph::begin_host_node(node_id id) {
  node_state& state = *m_nodes.at(id)->state;
  if (state.start_ns == 0) state.start_ns = common::now_ns();
  if (!m_order.doomed_by(id)) state.status = node_status::running;
  has_changed = true;
}

void task_graph::end_host_node(node_id id, host_outcome outcome) {
  node& done = *m_nodes.at(id);
  done.state->end_ns = outcome.end_ns;
  if (!outcome.thrown) return end(done, std::nullopt);
  end(done,
      command_error{{error_code::runtime, describe(done) + " threw: " + outcome.reason}, std::move(outcome.thrown)});
}

void task_graph::cancel_hold(node_id id) {
  m_order.doom(id, std::make_shared<const common::error>(common::error{error_code::cancelled, "it was cancelled"}));
  end_host_node(id, {});
}

void task_graph::reap(link& from) {
  if (from.is_paused) return;
  m_completions.clear();
  from.remote->current()->entries().exchange(m_completions);
  for (const common::completion_record& record : m_completions) complete(from, record);
}

void task_graph::complete(link& from, const common::completion_record& record) {
  node& done = *m_nodes.at(node_id{record.node});
  --m_sent;
  if (--from.outstanding == 0) from.holds_garbage = false;
  done.state->start_ns = record.start_ns;
  done.state->end_ns = record.end_ns;
  done.state->estimated = record.estimated != 0;
  if (record.outcome == v1::OUTCOME_SUCCEEDED) return end(done, std::nullopt);

  v1::Entry entry;
  entry.set_acknowledge_failure(record.node);
  from.remote->send(entry);
  const bool inherited = record.outcome == v1::OUTCOME_DEPENDENCY_FAILED && m_order.doomed_by(done.state->id);
  end(done, inherited ? std::nullopt : std::optional{command_error{failure_in_worker(done, record)}});
}

void task_graph::advance(std::span<const std::shared_ptr<link>> links) {
  for (bool sent = true; sent;) {
    while (const std::optional<node_id> id = m_order.next_offer()) consider(*m_nodes.at(*id));
    sent = false;
    for (const std::shared_ptr<link>& through : links) sent |= send_backlog(*through);
  }
}

const link* task_graph::link_of(node_id id) const {
  const auto found = m_nodes.find(id);
  return found != m_nodes.end() ? link_for(*found->second) : nullptr;
}

void task_graph::add_unfinished_on(const link& through, dependency_list& into) const {
  for (const auto& [id, unfinished] : m_nodes) {
    if (link_for(*unfinished) == &through) into.add(unfinished->state, false);
  }
}

void task_graph::consider(node& offered) {
  const node_id id = offered.state->id;
  link* through = link_for(offered);
  if (through != nullptr && through->ended_by && !m_order.doomed_by(id) && is_saved_download(offered)) {
    if (!m_order.is_free(id)) return m_order.defer(id);
    download_saved(offered);
    return end(offered, std::nullopt);
  }
  if (through != nullptr) m_order.doom(id, through->ended_by);
  if (through != nullptr && through->is_paused && !m_order.doomed_by(id)) return;
  if (offered.stages_late && !offered.staged) {
    if (!m_order.is_free(id)) return m_order.defer(id);
    offered.state->start_ns = common::now_ns();
  }
  if (!offered.staged && !m_order.doomed_by(id) && stage(offered)) return;
  if (through != nullptr && !m_order.doomed_by(id)) return offer_to_worker(offered, *through);
  // A node that will not run still ends after its predecessors, so that order passes through it.
  if (!m_order.is_free(id)) return m_order.defer(id);
  start_on_host(offered);
}

bool task_graph::stage(node& offered) {
  const node_id id = offered.state->id;
  const link* through = link_for(offered);
  const place where = through != nullptr ? through->memory : place::segment;
  dependency_list transfers;
  for (const use& used : offered.uses) {
    if (!needs_contents(used.kind) || used.data->is_published()) continue;
    if (used.data->order() == storage::ordering::by_user) check_usm_writers(offered, used);
    stager planner{*this, offered, used.data};
    if (!m_order.doomed_by(id) && !used.data->whereabouts().fetch(used.range, where, planner, transfers)) {
      m_order.doom(id, std::make_shared<const common::error>(common::error{
                           error_code::device_lost, "the data was only on a device whose worker has gone"}));
    }
  }
  if (!m_order.doomed_by(id)) {
    offered.staged = true;
    for (const use& used : offered.uses) {
      if (changes_contents(used.kind))
        used.data->whereabouts().claim(used.range, used.kind, where, offered.state, transfers);
    }
  }
  add_edges(offered, transfers);
  return !transfers.empty();
}

/// No edge of ours may order nodes that share USM, but failure must still travel where the user's edges do.
void task_graph::check_usm_writers(node& offered, const use& used) {
  const node_id id = offered.state->id;
  dependency_list writers;
  used.data->whereabouts().last_writers(used.range, writers);
  for (const dependency& writer : writers) {
    if (writer.on->has_ended()) {
      m_order.doom(id, writer.on->failure);
      continue;
    }
    std::optional<common::edge> direct;
    m_order.for_each_unfinished(id, [&](const common::edge& edge) {
      if (edge.from == writer.on->id) direct = edge;
    });
    if (!direct) {
      offered.suspects.push_back(writer);
    } else if (!direct->passes_failure) {
      m_order.add_edge(id, {direct->from, direct->opens_when, true});
    }
  }
}

void task_graph::start_on_host(node& offered) {
  const node_id id = offered.state->id;
  blame_suspects(offered);
  const bool runs = !m_order.doomed_by(id);
  if (auto* work = std::get_if<host_work>(&offered.work)) {
    m_order.start(id);
    jobs.push_back({id, std::exchange(work->task, nullptr), runs});
    return;
  }
  begin_host_node(id);
  if (runs && std::holds_alternative<host_hold>(offered.work)) return m_order.start(id);
  auto* brief = runs ? std::get_if<brief_work>(&offered.work) : nullptr;
  if (brief != nullptr) brief->task();
  end_host_node(id, {common::now_ns()});
}

void task_graph::blame_suspects(const node& subject) {
  for (const dependency& suspect : subject.suspects) {
    if (suspect.on->has_failed()) m_order.doom(subject.state->id, suspect.on->failure);
  }
}

void task_graph::offer_to_worker(node& offered, link& through) {
  const node_id id = offered.state->id;
  const bool is_free = m_order.is_free(id);
  if (through.free_backlog.empty() && (is_free || through.chained_backlog.empty()) && has_room(through, is_free))
    return send(offered, through);
  (is_free ? through.free_backlog : through.chained_backlog).push_back(id);
  if (!is_free) m_order.defer(id);
}

bool task_graph::send_backlog(link& through) {
  if (through.is_paused) return false;
  bool sent = false;
  for (const bool is_free : {true, false}) {
    std::deque<node_id>& backlog = is_free ? through.free_backlog : through.chained_backlog;
    for (; !backlog.empty() && has_room(through, is_free); backlog.pop_front()) {
      const node_id id = backlog.front();
      if (!m_order.contains(id) || m_order.has_started(id) || m_order.doomed_by(id)) continue;
      send(*m_nodes.at(id), through);
      sent = true;
    }
  }
  return sent;
}

void task_graph::send(node& ready, link& through) {
  transmit(ready, through);
  m_order.start(ready.state->id);
  ready.sent_as = ++m_sends;
  ++through.outstanding;
  ++m_sent;
}

void task_graph::transmit(node& ready, link& through) {
  const node_id id = ready.state->id;
  v1::Node& command = std::get<device_work>(ready.work).command;
  command.set_id(common::raw(id));
  if (!ready.name.empty()) command.set_name(ready.name);
  command.set_doomed(m_order.doomed_by(id) != nullptr);
  command.clear_needs();
  command.clear_after();
  m_order.for_each_unfinished(id, [&](const common::edge& edge) {
    (edge.passes_failure ? command.mutable_needs() : command.mutable_after())->Add(common::raw(edge.from));
  });
  command.mutable_traced_after()->Assign(ready.traced_after.begin(), ready.traced_after.end());
  // Lent, not copied.
  v1::Entry entry;
  entry.unsafe_arena_set_allocated_node(&command);
  through.remote->send(entry);
  entry.unsafe_arena_release_node();
}

void task_graph::end(node& done, std::optional<command_error> own) {
  const node_id id = done.state->id;
  blame_suspects(done);
  const common::failure cause = own ? std::make_shared<const common::error>(own->described) : m_order.doomed_by(id);
  const bool has_failed = cause && cause->code != error_code::cancelled;
  if (has_failed && done.group && done.reports_failure) {
    done.group->errors.push_back(own ? std::move(*own)
                                     : command_error{consequence_of(*cause, describe(done) + " did not complete")});
  }
  if (has_failed) {
    for (const use& used : done.uses) {
      if (changes_contents(used.kind) && used.data->order() == storage::ordering::by_user)
        used.data->whereabouts().blame(used.range, done.state);
    }
  }
  if (done.group) done.group->unfinished.erase(done.group->unfinished.iterator_to(done));
  done.state->failure = cause;
  if (traced_link != nullptr && link_for(done) == nullptr) report_host_span(done);
  done.state->status = node_status::ended;
  m_order.end(id, cause);
  ended.push_back(std::move(m_nodes.extract(id).mapped()));
  has_changed = true;
}

}  // namespace clmux::detail
