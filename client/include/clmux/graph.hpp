#pragma once

// Graphs that are recorded once and replayed on one message, named as in sycl_ext_oneapi_graph.

#include <functional>
#include <type_traits>
#include <vector>

#include "clmux/queue.hpp"

namespace clmux {
namespace detail {

class executable_impl;
struct graph_node;
struct parameter_impl;
struct node_options;

class CLMUX_API dynamic_parameter_base : public handle<parameter_impl> {
 protected:
  dynamic_parameter_base(const void* value, std::size_t size);
  void set(const void* value, std::size_t size);
};

}  // namespace detail

/// One command of a graph.
class CLMUX_API node : public detail::handle<detail::graph_node> {
 public:
  node(detail::from_impl, std::shared_ptr<detail::graph_node> impl) : handle{std::move(impl)} {}

  /// For an event that a recording queue has returned.
  static node get_node_from_event(const event& recorded);
  [[nodiscard]] std::vector<node> get_predecessors() const;
  [[nodiscard]] std::vector<node> get_successors() const;

  // For a launch with as many dimensions. An executable graph changes only when it is updated with this node.
  template <int Dimensions>
  void update_range(range<Dimensions> items) {
    set_ranges(Dimensions, detail::padded(items, 1), nullptr, {});
  }
  template <int Dimensions>
  void update_nd_range(nd_range<Dimensions> items) {
    const detail::triple local = detail::padded(items.get_local_range(), 1);
    set_ranges(Dimensions, detail::padded(items.get_global_range(), 1), &local, detail::padded(items.get_offset(), 0));
  }

 private:
  void set_ranges(int dimensions, const detail::triple& global, const detail::triple* local,
                  const detail::triple& offset);
};

// These two are for `command_graph::add` alone, and no `property_list` holds them.
namespace property::node {

struct depends_on {
  template <typename... Nodes, std::enable_if_t<(std::is_same_v<Nodes, clmux::node> && ...), int> = 0>
  explicit depends_on(Nodes... earlier) : nodes{std::move(earlier)...} {}

  std::vector<clmux::node> nodes;
};

/// On every node that has no successor yet.
struct depends_on_all_leaves {};

}  // namespace property::node

struct detail::node_options {
  template <typename Property>
  static constexpr bool is_option = std::is_same_v<Property, property::node::depends_on> ||
                                    std::is_same_v<Property, property::node::depends_on_all_leaves>;

  template <typename... Properties, std::enable_if_t<(is_option<Properties> && ...), int> = 0>
  node_options(const Properties&... given) {
    (take(given), ...);
  }
  void take(const property::node::depends_on& earlier) {
    after.insert(after.end(), earlier.nodes.begin(), earlier.nodes.end());
  }
  void take(property::node::depends_on_all_leaves) { after_leaves = true; }

  std::vector<clmux::node> after;
  bool after_leaves = false;
};

/// A graph that can be replayed, on any queue of its device.
template <>
class CLMUX_API command_graph<graph_state::executable> : public detail::handle<detail::executable_impl> {
 public:
  command_graph(detail::from_impl, std::shared_ptr<detail::executable_impl> impl) : handle{std::move(impl)} {}

  // These need `property::graph::updatable`, and leave the replays that have been submitted as they were.

  /// Takes the node's ranges, and the values that its dynamic parameters have now.
  void update(const node& changed) { update(std::vector<node>{changed}); }
  void update(const std::vector<node>& changed);
  /// Takes the arguments and ranges of a graph with the same kernels and edges, made in the same order.
  void update(const command_graph<graph_state::modifiable>& other);
};

/// A graph that is being built, of launches, copies and fills. It keeps alive all that they use.
template <>
class CLMUX_API command_graph<graph_state::modifiable> : public detail::handle<detail::graph_impl> {
 public:
  command_graph(const context& owner, const device& target, const property_list& properties = {});
  explicit command_graph(const queue& user, const property_list& properties = {})
      : command_graph{user.get_context(), user.get_device(), properties} {}

  /// Calls `describe(handler&)` once, as `queue::submit` does. Accessors make edges here too.
  template <typename Describe, std::enable_if_t<std::is_invocable_v<Describe&, handler&>, int> = 0>
  node add(Describe describe, const detail::node_options& options = {}) {
    return add_group(std::ref(describe), options.after, options.after_leaves);
  }
  /// A node that only joins edges.
  node add(const detail::node_options& options = {}) {
    return add([](handler& /*nothing*/) {}, options);
  }
  /// Throws `errc::invalid` if it would close a cycle.
  void make_edge(const node& from, const node& to);

  /// From now on what is submitted to the queue is added here, and not run.
  void begin_recording(const queue& recorded, const property_list& properties = {});
  void begin_recording(const std::vector<queue>& recorded, const property_list& properties = {}) {
    for (const queue& each : recorded) begin_recording(each, properties);
  }
  void end_recording();
  void end_recording(const queue& recorded);
  void end_recording(const std::vector<queue>& recorded) {
    for (const queue& each : recorded) end_recording(each);
  }

  /// Later changes to this graph leave the result as it is.
  [[nodiscard]] command_graph<graph_state::executable> finalize(const property_list& properties = {}) const;

  /// In the order in which they were added.
  [[nodiscard]] std::vector<node> get_nodes() const;
  [[nodiscard]] std::vector<node> get_root_nodes() const;

 private:
  node add_group(const std::function<void(handler&)>& describe, const std::vector<node>& after, bool after_leaves);
};

command_graph(const context&, const device&, const property_list& = {})->command_graph<graph_state::modifiable>;
command_graph(const queue&, const property_list& = {})->command_graph<graph_state::modifiable>;

/// A kernel's argument that can change between replays.
template <typename T>
class dynamic_parameter : public detail::dynamic_parameter_base {
  static_assert(std::is_trivially_copyable_v<T> && !std::is_pointer_v<T>,
                "a dynamic parameter is a plain value: to change memory, update the whole graph from another");

 public:
  explicit dynamic_parameter(const T& value) : dynamic_parameter_base{&value, sizeof value} {}
  dynamic_parameter(const command_graph<graph_state::modifiable>& /*user*/, const T& value)
      : dynamic_parameter{value} {}

  /// An executable graph changes only when it is updated with the nodes that use this.
  void update(const T& value) { set(&value, sizeof value); }
};

namespace ext::oneapi::experimental {
using clmux::command_graph;
using clmux::dynamic_parameter;
using clmux::graph_state;
using clmux::node;
using clmux::queue_state;
namespace property = clmux::property;
}  // namespace ext::oneapi::experimental

}  // namespace clmux

template <>
struct std::hash<clmux::node> : clmux::detail::handle_hash {};
template <clmux::graph_state State>
struct std::hash<clmux::command_graph<State>> : clmux::detail::handle_hash {};
