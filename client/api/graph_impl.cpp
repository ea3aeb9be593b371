#include "client/api/graph_impl.hpp"

#include "common/protocol/constants.hpp"

namespace clmux::detail {

std::shared_ptr<graph_impl> recording_slot::graph() const {
  if (!m_is_taken) return nullptr;
  const std::lock_guard lock{m_mutex};
  return m_graph.lock();
}

bool recording_slot::take(const std::shared_ptr<graph_impl>& recorder) {
  const std::lock_guard lock{m_mutex};
  if (!m_graph.expired()) return false;
  m_graph = recorder;
  m_is_taken = true;
  return true;
}

void recording_slot::release() {
  const std::lock_guard lock{m_mutex};
  m_graph.reset();
  m_is_taken = false;
}

captured_group graph_impl::capture(const std::function<void(handler&)>& describe) const {
  command_group group{target, target.attached()};
  handler gatherer{group};
  describe(gatherer);
  return group.capture(m_properties);
}

clmux::node graph_impl::add(const std::function<void(handler&)>& describe,
                            const std::vector<clmux::node>& earlier_nodes, bool after_leaves) {
  std::set<std::size_t> after;
  for (const clmux::node& earlier : earlier_nodes) {
    if (impl_of(earlier)->graph != this)
      raise(errc::invalid, "a node depends on a node of another graph: depend only on nodes of the same graph");
    after.insert(impl_of(earlier)->position);
  }
  captured_group captured = capture(describe);
  std::unique_lock lock{m_mutex};
  if (after_leaves) after.insert(m_leaves.begin(), m_leaves.end());
  const std::size_t position = insert(std::move(captured), std::move(after));
  lock.unlock();
  return handle_to(position);
}

event graph_impl::record(const queue& recorded, const std::function<void(handler&)>& describe) {
  captured_group captured = capture(describe);
  if (!captured.command->parameters.empty())
    raise(errc::invalid, "a dynamic_parameter cannot be recorded from a queue: make that node with command_graph::add");

  const std::lock_guard lock{m_mutex};
  std::optional<std::size_t>& last = m_queues[recording_slot_of(recorded)].last;
  const std::size_t position = insert(std::move(captured), last ? std::set{*last} : std::set<std::size_t>{});
  if (recorded.is_in_order()) last = position;
  event made;
  impl_of(made)->recorded = std::make_unique<const recorded_as>(recorded_as{weak_from_this(), position});
  return made;
}

std::size_t graph_impl::insert(captured_group captured, std::set<std::size_t> after) {
  const std::size_t position = m_nodes.size();
  if (position == common::max_graph_commands)
    raise(errc::limit_exceeded, "a graph has at most {} nodes: replay a smaller one more often",
          common::max_graph_commands);
  for (const recorded_as& earlier : captured.after) {
    if (earlier.graph.lock().get() != this)
      raise(errc::invalid,
            "a graph's command depends on an event of another graph: depend only on events of the same graph");
    after.insert(earlier.position);
  }

  const auto state = std::make_shared<node_state>();
  state->id = common::node_id{position};
  const auto is_ordered = [](const use& used) { return used.data->order() == storage::ordering::by_use; };
  dependency_list conflicts;
  for (const use& used : captured.command->uses) {
    if (is_ordered(used)) m_histories[used.data].collect(used.range, used.kind, conflicts);
  }
  for (const use& used : captured.command->uses) {
    if (is_ordered(used)) m_histories[used.data].record(used.range, used.kind, state);
  }
  for (const dependency& conflict : conflicts) after.insert(common::raw(conflict.on->id));
  for (const auto& buffer : captured.buffers) buffer->note_graph({shared_from_this(), &m_recording_queues});

  for (const std::size_t earlier : after) {
    m_nodes[earlier].successors.insert(position);
    m_leaves.erase(earlier);
  }
  m_leaves.insert(position);
  m_nodes.push_back({this, position, std::move(captured.command), std::move(after)});
  return position;
}

void graph_impl::make_edge(const graph_node& from, const graph_node& to) {
  if (from.graph != this || to.graph != this)
    raise(errc::invalid, "make_edge was given a node of another graph: pass two nodes of this graph");
  const std::lock_guard lock{m_mutex};
  const bool checks = !m_properties.has_property<property::graph::no_cycle_check>() && !from.predecessors.empty();
  if (&from == &to || (checks && reaches(to.position, from.position)))
    raise(errc::invalid, "an edge from node {} to node {} would close a cycle", from.position, to.position);
  m_nodes[from.position].successors.insert(to.position);
  m_nodes[to.position].predecessors.insert(from.position);
  m_leaves.erase(from.position);
}

bool graph_impl::reaches(std::size_t from, std::size_t to) const {
  std::set seen{from};
  for (std::vector open{from}; !open.empty() && !seen.contains(to);) {
    const graph_node& next = m_nodes[open.back()];
    open.pop_back();
    std::ranges::copy_if(next.successors, std::back_inserter(open),
                         [&](std::size_t later) { return seen.insert(later).second; });
  }
  return seen.contains(to);
}

void graph_impl::begin_recording(const queue& recorded) {
  if (&impl_of(recorded.get_context())->target() != &target)
    raise(errc::invalid, "the queue is for another device than the graph's: record a queue of the graph's device");
  const std::shared_ptr<recording_slot> slot = recording_slot_of(recorded);
  const std::lock_guard lock{m_mutex};
  if (!slot->take(shared_from_this()))
    raise(errc::invalid, "the queue is being recorded already: call end_recording first");
  m_queues[slot].is_recording = true;
  ++m_recording_queues;
}

void graph_impl::end_recording(const queue* recorded) {
  const std::shared_ptr<recording_slot> chosen = recorded != nullptr ? recording_slot_of(*recorded) : nullptr;
  if (const auto recorder = chosen ? chosen->graph() : nullptr; recorder && recorder.get() != this)
    raise(errc::invalid, "the queue is being recorded by another graph: call that one's end_recording");

  // A slot may be all that is left of its queue, whose destructor calls the user's handler.
  std::vector<std::shared_ptr<recording_slot>> slots;
  const std::lock_guard lock{m_mutex};
  for (auto& [known, state] : m_queues) {
    const std::shared_ptr<recording_slot>& slot = slots.emplace_back(known.lock());
    if ((chosen && slot != chosen) || !std::exchange(state.is_recording, false)) continue;
    if (slot) slot->release();
    --m_recording_queues;
  }
}

std::vector<graph_node> graph_impl::snapshot() const {
  const std::lock_guard lock{m_mutex};
  return {m_nodes.begin(), m_nodes.end()};
}

clmux::node graph_impl::handle_to(std::size_t position) {
  return with_node(position, [this](graph_node& found) {
    return clmux::node{from_impl{}, {shared_from_this(), &found}};
  });
}

}  // namespace clmux::detail
