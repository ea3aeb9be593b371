#include "clmux/graph.hpp"

#include "client/api/executable_impl.hpp"
#include "common/protocol/launch_check.hpp"

namespace clmux {
namespace {

using detail::graph_node;
using modifiable_graph = command_graph<graph_state::modifiable>;
using executable_graph = command_graph<graph_state::executable>;

std::vector<node> neighbours(const graph_node& subject, std::set<std::size_t> graph_node::*side) {
  detail::enter();
  std::vector<node> found;
  for (const std::size_t position :
       subject.graph->with_node(subject.position, [&](const graph_node& own) { return own.*side; }))
    found.push_back(subject.graph->handle_to(position));
  return found;
}

std::shared_ptr<detail::graph_impl> make_graph(const context& owner, const device& target,
                                               const property_list& properties) {
  if (impl_of(owner)->device != target)
    detail::raise(errc::invalid, "the device does not belong to the context: make the graph from a queue");
  return detail::make_parent_owned<detail::graph_impl>(impl_of(owner)->target(), properties);
}

}  // namespace

detail::dynamic_parameter_base::dynamic_parameter_base(const void* value, std::size_t size)
    : handle{std::make_shared<parameter_impl>()} {
  set(value, size);
}

void detail::dynamic_parameter_base::set(const void* value, std::size_t size) {
  const std::lock_guard lock{impl().mutex};
  impl().value.assign(static_cast<const char*>(value), size);
}

node node::get_node_from_event(const event& recorded) {
  detail::enter();
  const detail::recorded_as* where = impl_of(recorded)->recorded.get();
  const auto graph = where != nullptr ? where->graph.lock() : nullptr;
  if (!graph)
    detail::raise(errc::invalid,
                  "the event is not from a recorded command, or its graph has been destroyed: pass an event that a "
                  "recording queue returned");
  return graph->handle_to(where->position);
}

std::vector<node> node::get_predecessors() const { return neighbours(impl(), &graph_node::predecessors); }
std::vector<node> node::get_successors() const { return neighbours(impl(), &graph_node::successors); }

void node::set_ranges(int dimensions, const detail::triple& global, const detail::triple* local,
                      const detail::triple& offset) {
  detail::enter();
  impl().graph->with_node(impl().position, [&](graph_node& own) {
    detail::graph_command changed = *own.command;
    auto* launch = std::get_if<wire::launch>(&changed.work.node.work);
    if (launch == nullptr || std::ssize(launch->global) != dimensions)
      detail::raise(errc::invalid,
                    "the node is not a launch over a non-empty range of {} dimensions: give a range with the "
                    "dimensions that it was added with",
                    dimensions);
    const v1::KernelSignature& signature = changed.work.signature();
    detail::set_ranges(*launch, signature, dimensions, global, local, offset);
    detail::value_or_throw(common::check_launch(*launch, signature, own.graph->target.info));
    own.command = std::make_shared<const detail::graph_command>(std::move(changed));
  });
}

void executable_graph::update(const std::vector<node>& changed) {
  detail::enter();
  impl().update(changed);
}

void executable_graph::update(const modifiable_graph& other) {
  detail::enter();
  impl().update(*impl_of(other));
}

modifiable_graph::command_graph(const context& owner, const device& target, const property_list& properties)
    : handle{make_graph(owner, target, properties)} {}

node modifiable_graph::add_group(const std::function<void(handler&)>& describe, const std::vector<node>& after,
                                 bool after_leaves) {
  detail::enter();
  return impl().add(describe, after, after_leaves);
}

void modifiable_graph::make_edge(const node& from, const node& to) {
  detail::enter();
  impl().make_edge(*impl_of(from), *impl_of(to));
}

void modifiable_graph::begin_recording(const queue& recorded, const property_list& /*properties*/) {
  impl().begin_recording(recorded);
}

void modifiable_graph::end_recording() {
  detail::enter();
  impl().end_recording(nullptr);
}

void modifiable_graph::end_recording(const queue& recorded) {
  detail::enter();
  impl().end_recording(&recorded);
}

executable_graph modifiable_graph::finalize(const property_list& properties) const {
  detail::enter();
  return {detail::from_impl{}, detail::make_parent_owned<detail::executable_impl>(
                                   impl_of(*this), properties.has_property<property::graph::updatable>())};
}

std::vector<node> modifiable_graph::get_nodes() const {
  detail::enter();
  std::vector<node> nodes;
  for (const graph_node& each : impl().snapshot()) nodes.push_back(impl().handle_to(each.position));
  return nodes;
}

std::vector<node> modifiable_graph::get_root_nodes() const {
  std::vector<node> nodes = get_nodes();
  std::erase_if(nodes, [](const node& each) { return !each.get_predecessors().empty(); });
  return nodes;
}

}  // namespace clmux
