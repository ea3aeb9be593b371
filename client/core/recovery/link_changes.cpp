// What becomes of a link's nodes when its worker goes.

#include <algorithm>
#include <cstring>

#include "client/core/graph/task_graph.hpp"
#include "common/base/clock.hpp"
#include "common/protocol/wire_error.hpp"

namespace clmux::detail {
namespace {

using common::node_id;

bool is_transfer(const node& subject) {
  const v1::Node& command = std::get<device_work>(subject.work).command;
  return command.has_upload() || command.has_download();
}

}  // namespace

void task_graph::pause(link& left) {
  reap(left);
  left.is_paused = true;
}

void task_graph::take_handover(link& left, const v1::Handover& message, const common::error& cause) {
  for (const v1::Completion& done : message.completions()) {
    if (m_nodes.contains(node_id{done.node()})) complete(left, record_of(done));
  }
  std::unordered_map<node_id, const v1::Handover::Abandoned*> abandoned;
  for (const v1::Handover::Abandoned& each : message.abandoned()) abandoned.emplace(node_id{each.node()}, &each);
  const auto shared_cause = std::make_shared<const common::error>(cause);
  for (node* sent : sent_on(left)) {
    const auto found = abandoned.find(sent->state->id);
    if (found == abandoned.end()) continue;
    m_order.doom(found->first, shared_cause);
    const v1::Handover::Abandoned& verdict = *found->second;
    end_unanswered(*sent, verdict.has_error() ? std::optional{command_error{common::from_wire(verdict.error()).value()}}
                                              : std::nullopt);
  }
}

void task_graph::lose_worker(link& left, const common::error& cause) {
  const auto shared_cause = std::make_shared<const common::error>(cause);
  for (node* sent : sent_on(left)) {
    m_order.doom(sent->state->id, shared_cause);
    end_unanswered(*sent, std::nullopt);
  }
  if (left.memory == place::segment) return;
  for (const auto& [id, unsent] : m_nodes) {
    if (link_for(*unsent) != &left || !(unsent->staged || is_transfer(*unsent))) continue;
    m_order.doom(id, shared_cause);
    m_order.defer(id);
  }
}

bool task_graph::has_nodes_on(const link& through) const {
  return std::ranges::any_of(m_nodes, [&](const auto& entry) {
    return link_for(*entry.second) == &through && !m_order.doomed_by(entry.first);
  });
}

void task_graph::resume(link& moved) {
  moved.is_paused = false;
  for (node* sent : sent_on(moved)) transmit(*sent, moved);
  offer_again(moved);
}

void task_graph::end_link(link& ended_link, const common::error& cause) {
  ended_link.ended_by = std::make_shared<const common::error>(cause);
  ended_link.has_ended = true;
  ended_link.is_paused = false;
  for (node* sent : sent_on(ended_link)) {
    if (ended_link.was_expelled) std::ranges::transform(sent->uses, std::back_inserter(m_forfeited), &use::data);
    if (!m_order.doomed_by(sent->state->id) && is_saved_download(*sent)) {
      download_saved(*sent);
    } else {
      m_order.doom(sent->state->id, ended_link.ended_by);
    }
    end_unanswered(*sent, std::nullopt);
  }
  ended_link.free_backlog.clear();
  ended_link.chained_backlog.clear();
  offer_again(ended_link);
}

bool task_graph::is_saved_download(const node& subject) {
  const auto& work = std::get<device_work>(subject.work);
  return work.command.has_download() && !work.segment &&
         work.through->has_saved(common::buffer_id{work.command.download().buffer()});
}

void task_graph::download_saved(const node& subject) {
  const auto& work = std::get<device_work>(subject.work);
  const v1::Transfer& range = work.command.download();
  std::memcpy(work.host + range.offset(),
              work.through->saved_state->copy_of(common::buffer_id{range.buffer()}) + range.offset(), range.size());
}

/// In the order of sending, so that each comes after its predecessors.
std::vector<node*> task_graph::sent_on(const link& through) const {
  std::vector<node*> sent;
  for (const auto& [id, unfinished] : m_nodes) {
    if (link_for(*unfinished) == &through && m_order.has_started(id)) sent.push_back(unfinished.get());
  }
  std::ranges::sort(sent, {}, &node::sent_as);
  return sent;
}

void task_graph::end_unanswered(node& sent, std::optional<command_error> own) {
  --m_sent;
  --link_for(sent)->outstanding;
  sent.state->start_ns = sent.state->end_ns = common::now_ns();
  end(sent, std::move(own));
}

void task_graph::offer_again(const link& through) {
  std::vector<node_id> unsent;
  for (const auto& [id, unfinished] : m_nodes) {
    if (link_for(*unfinished) == &through && !m_order.has_started(id)) unsent.push_back(id);
  }
  std::ranges::sort(unsent);
  for (const node_id id : unsent) m_order.defer(id);
  has_changed = true;
}

}  // namespace clmux::detail
