#include "client/api/executable_impl.hpp"

#include "client/core/commands/launches.hpp"
#include "client/core/commands/transfers.hpp"

namespace clmux::detail {
namespace {

/// With more, recording the commands again is cheaper than sending the updates with every replay.
constexpr std::size_t most_update_bytes = std::size_t{16} << 10;
constexpr std::size_t bytes_around_update = 16;
constexpr const char* replay_kind = "a graph's replay";

/// Breadth first, so that commands which can run together are near each other.
std::vector<std::size_t> order_of(const std::vector<graph_node>& nodes) {
  std::vector<std::size_t> order;
  std::vector<std::size_t> awaited;
  for (const graph_node& each : nodes) {
    awaited.push_back(each.predecessors.size());
    if (each.predecessors.empty()) order.push_back(each.position);
  }
  for (std::size_t next = 0; next < order.size(); ++next) {
    for (const std::size_t later : nodes[order[next]].successors) {
      if (--awaited[later] == 0) order.push_back(later);
    }
  }
  if (order.size() != nodes.size())
    raise(errc::invalid, "the graph has a cycle: without no_cycle_check, make_edge shows where");
  return order;
}

/// What commands that run in the order of `add` do to each byte, all together.
class merged_uses {
 public:
  void add(const use& used) {
    if (!needs_contents(used.kind) && !changes_contents(used.kind)) return m_ordering.push_back(used);
    m_kinds[used.data].update(used.range, [&](byte_range /*piece*/, std::optional<use_kind>& so_far) {
      so_far = so_far ? combined(*so_far, used.kind) : used.kind;
    });
  }

  [[nodiscard]] std::vector<use> take() {
    std::vector<use> uses = std::move(m_ordering);
    for (auto& entry : m_kinds) {
      const std::shared_ptr<storage>& data = entry.first;
      entry.second.read({0, data->size()}, [&](byte_range piece, const std::optional<use_kind>& kind) {
        if (!kind) return;
        const bool continues = !uses.empty() && uses.back().data == data && uses.back().kind == *kind &&
                               uses.back().range.end() == piece.offset;
        if (continues) uses.back().range.size += piece.size;
        if (!continues) uses.push_back({data, piece, *kind});
      });
    }
    return uses;
  }

 private:
  static use_kind combined(use_kind first, use_kind then) {
    return first == use_kind::read && changes_contents(then) ? use_kind::modify : first;
  }

  std::map<std::shared_ptr<storage>, range_map<std::optional<use_kind>>> m_kinds;
  /// Those that touch nothing.
  std::vector<use> m_ordering;
};

bool are_alike(const graph_command& one, const graph_command& other) {
  const auto kernel_of = [](const portable_command& work) {
    return work.code ? work.signature().name() : std::string{};
  };
  return kernel_of(one.work) == kernel_of(other.work);
}

}  // namespace

executable_impl::executable_impl(const std::shared_ptr<graph_impl>& source, bool updatable)
    : m_target{&source->target}, m_source{source}, m_updatable{updatable} {
  std::vector<graph_node> nodes = source->snapshot();
  m_order = order_of(nodes);
  for (graph_node& each : nodes)
    take_values(m_steps.emplace_back(step{std::move(each.command), std::move(each.predecessors)}));
  arrange();
  // So that the first replay is as quick as the others, and a refusal comes from here.
  for (const stage& part : m_stages) {
    if (part.commands) value_or_throw(part.commands->id_on(m_target->attached()));
  }
}

void executable_impl::take_values(step& changed) {
  changed.values.clear();
  for (const auto& [argument, parameter] : changed.command->parameters)
    changed.values.emplace(argument, parameter->get());
}

void executable_impl::arrange() {
  struct draft {
    std::vector<portable_command> commands;
    merged_uses uses;
    std::vector<std::shared_ptr<const graph_command>> on_host;
  };
  std::deque<draft> drafts;
  m_prints = false;
  for (const std::size_t position : m_order) {
    step& next = m_steps[position];
    next.stage = 0;
    for (const std::size_t earlier : next.predecessors) {
      const bool is_cut = next.command->on_host || m_steps[earlier].command->on_host;
      next.stage = std::max(next.stage, m_steps[earlier].stage + (is_cut ? 1 : 0));
    }
    draft& part = next.stage < drafts.size() ? drafts[next.stage] : drafts.emplace_back();
    if (next.command->on_host) {
      part.on_host.push_back(next.command);
      continue;
    }

    portable_command& work = part.commands.emplace_back(next.command->work);
    next.id = static_cast<std::uint32_t>(part.commands.size());
    work.node.id = common::node_id{next.id};
    for (const std::size_t earlier : next.predecessors) {
      if (m_steps[earlier].stage == next.stage) work.node.needs.push_back(common::node_id{m_steps[earlier].id});
    }
    for (const auto& [argument, value] : next.values)
      std::get<wire::launch>(work.node.work).set_value(static_cast<std::size_t>(argument), value);
    for (const use& used : next.command->uses) part.uses.add(used);
    m_prints |= work.code && work.signature().prints();
  }

  m_stages.clear();
  m_update_bytes = 0;
  for (draft& part : drafts) {
    auto commands = part.commands.empty() ? nullptr : make_parent_owned<recorded_graph>(std::move(part.commands));
    m_stages.push_back({std::move(commands), part.uses.take(), {}, std::move(part.on_host)});
  }
}

node_request executable_impl::device_node(const stage& part, const std::shared_ptr<link>& through,
                                          bool profiled) const {
  wire::replay replay{value_or_throw(part.commands->id_on(through))};
  for (const auto& [place, value] : part.updates)
    replay.updates.push_back({place.first, static_cast<std::uint32_t>(place.second), value});
  device_work work{.through = through, .command = std::move(replay), .keeps = part.commands, .profiled = profiled};
  node_request made{.work = std::move(work), .uses = {part.uses.begin(), part.uses.end()}, .kind = replay_kind};
  value_or_throw(m_target->reachable.prepare(made));
  return made;
}

void executable_impl::replay(const device_impl& target, const std::shared_ptr<link>& through, bool profiled,
                             command_group::nodes& made) {
  if (&target != m_target)
    raise(errc::invalid,
          "the graph was made for another device than this queue's: replay it on a queue of its own device");
  made.last_replay = &m_last_replay;
  made.first.kind = replay_kind;
  const std::lock_guard lock{m_mutex};
  if (m_stages.size() == 1 && m_stages[0].on_host.empty() && !m_prints) {
    node_request whole = device_node(m_stages[0], through, profiled);
    made.first.work = std::move(whole.work);
    made.first.uses.insert(made.first.uses.end(), whole.uses.begin(), whole.uses.end());
    return;
  }

  // Each stage starts from a node with no work, and ends in another. The last alone reports a failure.
  made.first.reports_failure = false;
  node_ref start = made.first.state;
  for (const stage& part : m_stages) {
    const std::size_t first = made.between.size();
    if (part.commands) made.between.push_back(device_node(part, through, profiled));
    for (const auto& copy : part.on_host) {
      made.between.push_back({.work = host_work{[copy] { copy->on_host(); }},
                              .uses = {copy->uses.begin(), copy->uses.end()},
                              .stages_late = copy->stages_late});
      const node_ref writer = made.between.back().state;
      for (const use& used : copy->uses) {
        const auto home =
            changes_contents(used.kind) && used.data->lives_on_device() ? used.data->latest_link() : nullptr;
        if (home)
          made.between.emplace_back(value_or_throw(bring_to_device(home, {used.data, used.range})))
              .dependencies.add(writer, true);
      }
    }
    node_request end;
    for (node_request& each : std::span{made.between}.subspan(first)) {
      each.dependencies.add(start, true);
      end.dependencies.add(each.state, true);
    }
    start = made.between.emplace_back(std::move(end)).state;
  }
  for (node_request& each : made.between) {
    each.reports_failure = false;
    each.name = made.first.name;
  }
  made.sequel = {.name = made.first.name, .kind = replay_kind};
  made.sequel->dependencies.add(start, true);
  if (m_prints) made.sequel->work = collect_output(through).work;
}

void executable_impl::require_updatable() const {
  if (!m_updatable) raise(errc::invalid, "the graph cannot be updated: give finalize property::graph::updatable");
}

void executable_impl::update(const std::vector<clmux::node>& changed) {
  require_updatable();
  const std::lock_guard lock{m_mutex};
  for (const clmux::node& each : changed) {
    if (impl_of(each)->graph != m_source.lock().get() || impl_of(each)->position >= m_steps.size())
      raise(errc::invalid, "the node is not part of this executable graph: finalize the node's graph again");
  }

  bool only_values = true;
  for (const clmux::node& each : changed) {
    const graph_node& source = *impl_of(each);
    step& own = m_steps[source.position];
    auto command = source.graph->with_node(source.position, [](const graph_node& found) { return found.command; });
    only_values &= std::exchange(own.command, command) == command;
    take_values(own);
    for (const auto& [argument, value] : own.values) {
      if (m_stages[own.stage].updates.insert_or_assign({own.id, argument}, value).second)
        m_update_bytes += value.size() + bytes_around_update;
    }
  }
  if (!only_values || m_update_bytes > most_update_bytes) arrange();
}

void executable_impl::update(const graph_impl& other) {
  require_updatable();
  const std::vector<graph_node> nodes = other.snapshot();
  const std::lock_guard lock{m_mutex};
  const auto matches = [](const graph_node& theirs, const step& own) {
    return theirs.predecessors == own.predecessors && are_alike(*theirs.command, *own.command);
  };
  if (&other.target != m_target || !std::ranges::equal(nodes, m_steps, matches))
    raise(errc::invalid,
          "a graph can be updated only from one with the same device, kernels and edges: finalize the other graph "
          "instead");
  for (const graph_node& each : nodes) {
    m_steps[each.position].command = each.command;
    take_values(m_steps[each.position]);
  }
  arrange();
}

}  // namespace clmux::detail
