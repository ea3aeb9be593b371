#include "common/protocol/scheduler.hpp"

#include <cassert>
#include <utility>

namespace clmux::common {

void scheduler::add(node_id node) {
  assert(!contains(node));
  offer(node, m_nodes[node]);
}

void scheduler::add_edge(node_id node, const edge& incoming) {
  state& target = m_nodes.at(node);
  assert(!target.started && incoming.from != node);
  if (const auto found = m_nodes.find(incoming.from); found != m_nodes.end()) {
    state& source = found->second;
    source.outgoing.push_back({node, incoming.opens_when, incoming.passes_failure});
    target.incoming.push_back(incoming);
    ++target.unfinished;
    if (incoming.opens_when == gate::ended || !source.started) ++target.closed;
  }
  offer(node, target);
}

std::optional<node_id> scheduler::next_offer() {
  while (!m_offers.empty()) {
    const node_id node = m_offers.front();
    m_offers.pop_front();
    const auto found = m_nodes.find(node);
    if (found == m_nodes.end()) continue;
    found->second.queued = false;
    if (!found->second.started && found->second.closed == 0) return node;
  }
  return std::nullopt;
}

void scheduler::defer(node_id node) {
  state& target = m_nodes.at(node);
  target.deferred = target.unfinished != 0;
  if (!target.deferred) offer(node, target);
}

void scheduler::start(node_id node) {
  state& source = m_nodes.at(node);
  assert(!source.started && source.closed == 0);
  source.started = true;
  for (const outgoing_edge& link : source.outgoing) {
    if (link.opens_when != gate::started) continue;
    state& target = m_nodes.at(link.to);
    --target.closed;
    offer(link.to, target);
  }
}

void scheduler::end(node_id node, const failure& cause) {
  const auto erased = m_nodes.extract(node);
  const state& source = erased.mapped();
  assert(source.unfinished == 0);
  for (const outgoing_edge& link : source.outgoing) {
    state& target = m_nodes.at(link.to);
    if (cause && link.passes_failure && !target.doom) target.doom = cause;
    const bool opens = link.opens_when == gate::ended || !source.started;
    if (opens) --target.closed;
    const bool resumes = --target.unfinished == 0 && std::exchange(target.deferred, false);
    if (opens || resumes) offer(link.to, target);
  }
}

void scheduler::doom(node_id node, const failure& cause) {
  state& target = m_nodes.at(node);
  if (!target.doom) target.doom = cause;
}

void scheduler::offer(node_id node, state& target) {
  if (target.closed != 0 || target.started || target.queued) return;
  target.queued = true;
  m_offers.push_back(node);
}

}  // namespace clmux::common
