#include "client/core/recovery/link_changes.hpp"

#include <algorithm>

#include "client/core/graph/staging.hpp"
#include "client/session/last_progress.hpp"
#include "common/base/clock.hpp"
#include "common/protocol/wire_error.hpp"

namespace clmux::detail {
namespace {

using common::node_id;

void end_unanswered(task_graph& graph, node& sent, std::optional<command_error> own = std::nullopt) {
  sent.state->start_ns = sent.state->end_ns = common::now_ns();
  graph.end(sent, std::move(own));
}

void offer_again(task_graph& graph, const link& through) {
  std::vector<node*> unsent;
  for (auto& [id, each] : graph.nodes()) {
    if (link_for(each) == &through && !each.has_started()) unsent.push_back(&each);
  }
  std::ranges::sort(unsent, {}, [](const node* each) { return each->state->id; });
  for (node* each : unsent) graph.defer(*each);
  graph.has_changed = true;
}

/// Dooms a node whose USM a failed or doomed node was to write. It would fail at its end anyway, and running on
/// half-written memory could crash the next worker too.
void doom_if_input_is_spoilt(node& sent) {
  for (const node_ref& writer : sent.usm_writers) {
    if (writer->has_spoilt_memory()) sent.doom(writer->failure);
    if (writer->unfinished != nullptr) sent.doom(writer->unfinished->doomed_by());
  }
}

/// Keeps a node's memory from ever being used again. A living worker may still write to it, and can no longer report
/// when it stops.
void forfeit(const node& sent) {
  static auto& forfeited = *new std::vector<std::shared_ptr<storage>>;
  for (const use& used : sent.uses) forfeited.push_back(used.data);
  // A transfer may have its other end in another buffer's mapping.
  if (const std::byte* host = std::get<device_work>(sent.work).host) forfeit_segment(host);
}

}  // namespace

void pause_link(task_graph& graph, link& left) {
  graph.reap(left);
  left.spares.forget_all();
  left.is_paused = true;
  left.remote->leave();
}

void take_handover(task_graph& graph, link& left, const v1::Handover& message, const common::error& cause) {
  for (const v1::Completion& done : message.completions()) {
    if (graph.nodes().contains(node_id{done.node()})) graph.complete(left, record_of(done));
  }
  std::unordered_map<node_id, const v1::Handover::Abandoned*> abandoned;
  for (const v1::Handover::Abandoned& each : message.abandoned()) abandoned.emplace(node_id{each.node()}, &each);
  const auto shared_cause = std::make_shared<const common::error>(cause);
  for (auto next = left.window.sent().begin(); next != left.window.sent().end();) {
    node& sent = *next++;
    const auto found = abandoned.find(sent.state->id);
    if (found == abandoned.end()) continue;
    sent.doom(shared_cause);
    const v1::Handover::Abandoned& verdict = *found->second;
    end_unanswered(
        graph, sent,
        verdict.has_error() ? std::optional{command_error{common::from_wire(verdict.error()).value()}} : std::nullopt);
  }
}

bool take_progress(task_graph& graph, link& left, const common::progress_layout* record, const common::error& cause) {
  // Bounds the resending of a node, since merely reading it may be what crashes the workers.
  constexpr int most_crashes = 8;
  const last_progress progress{record, left.window.sent_count()};
  const auto shared_cause = std::make_shared<const common::error>(cause);
  for (auto next = left.window.sent().begin(); next != left.window.sent().end();) {
    node& sent = *next++;
    const last_progress::verdict found = progress.on(sent.state->id, sent.sent_as);
    if (found == last_progress::verdict::never_started && ++sent.crashes <= most_crashes) continue;
    // No node starts before its predecessors, so the record is damaged.
    if (!sent.is_free()) return false;
    if (found != last_progress::verdict::succeeded) sent.doom(shared_cause);
    sent.state->estimated = true;
    end_unanswered(graph, sent);
  }
  return true;
}

void lose_worker(task_graph& graph, link& left, const common::error& cause) {
  const auto shared_cause = std::make_shared<const common::error>(cause);
  while (!left.window.sent().empty()) {
    left.window.sent().front().doom(shared_cause);
    end_unanswered(graph, left.window.sent().front());
  }
  if (left.memory == place::segment) return;
  for (auto& [id, unsent] : graph.nodes()) {
    if (link_for(unsent) != &left) continue;
    const bool is_planned =
        std::holds_alternative<wire::transfer>(std::get<device_work>(unsent.work).command) && unsent.uses.empty();
    if (!unsent.staged && !is_planned) continue;
    unsent.doom(shared_cause);
    graph.defer(unsent);
  }
}

bool has_nodes_on(const task_graph& graph, const link& through) {
  return std::ranges::any_of(graph.nodes(), [&](const auto& entry) {
    return link_for(entry.second) == &through && !entry.second.doomed_by();
  });
}

void resume_link(task_graph& graph, link& moved) {
  moved.is_paused = false;
  for (node& sent : moved.window.sent()) doom_if_input_is_spoilt(sent);
  moved.window.send_again();
  offer_again(graph, moved);
}

void end_link(task_graph& graph, link& ended, const common::error& cause) {
  ended.ended_by = std::make_shared<const common::error>(cause);
  ended.has_ended = true;
  ended.is_paused = false;
  while (!ended.window.sent().empty()) {
    node& sent = ended.window.sent().front();
    if (ended.was_expelled) forfeit(sent);
    if (!sent.doomed_by() && is_saved_download(sent)) {
      download_saved(sent);
    } else {
      sent.doom(ended.ended_by);
    }
    end_unanswered(graph, sent);
  }
  ended.window.clear_backlog();
  offer_again(graph, ended);
}

}  // namespace clmux::detail
