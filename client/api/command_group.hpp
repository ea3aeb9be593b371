#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "client/api/buffer_impl.hpp"
#include "client/api/event_impl.hpp"
#include "client/api/usm_registry.hpp"
#include "clmux/handler.hpp"

namespace clmux::detail {

class executable_impl;
struct captured_group;
struct parameter_impl;

/// Gives a launch its ranges, from SYCL's. `local` may be null.
void set_ranges(wire::launch& launch, const v1::KernelSignature& signature, int dimensions, const triple& global,
                const triple* local, const triple& offset);

/// One end of a copy or a fill.
struct region {
  /// Null for ordinary memory.
  std::shared_ptr<storage> data;
  /// Where offset 0 is on the host.
  std::byte* host = nullptr;
  std::vector<byte_range> runs;
  placement wanted;
  /// False for another device's USM, and for ordinary memory.
  bool is_on_device = false;

  [[nodiscard]] std::size_t size() const;
};

/// What a `handler` gathers, and the node that it becomes. It lives inside one `submit`.
class command_group {
 public:
  command_group(const device_impl& target, std::shared_ptr<link> through)
      : m_target{&target}, m_link{std::move(through)} {}

  [[nodiscard]] const v1::Device& device() const { return m_link->device(); }
  [[nodiscard]] const std::shared_ptr<link>& through() const { return m_link; }

  void require(const std::shared_ptr<const accessor_impl>& accessor);
  void depend_on(const std::shared_ptr<event_impl>& earlier);
  void set_name(std::string_view name);

  // command_group.cpp: launches and host tasks.

  /// Null for a null pointer.
  using memory_source = std::variant<std::nullptr_t, std::shared_ptr<const accessor_impl>, const void*>;
  void set_argument(int index, memory_source memory = nullptr, wire::argument plain = {}, std::string_view bytes = {});
  void set_value(int index, std::string_view bytes) {
    set_argument(index, nullptr, {.kind = wire::argument_kind::value, .size = bytes.size()}, bytes);
  }
  void set_dynamic_argument(int index, const std::shared_ptr<parameter_impl>& value);
  void set_launch(const kernel& code, int dimensions, const triple& global, const triple* local, const triple& offset);
  void set_host_task(std::function<void()> task);
  void set_replay(std::shared_ptr<executable_impl> graph) { set_action(std::move(graph)); }

  // memory_commands.cpp: copies and fills.

  region region_of(const accessor_base& accessor);
  [[nodiscard]] region region_of(const void* pointer, std::size_t size) const;
  /// `owner` keeps ordinary memory alive until the copy has ended.
  void set_copy(region from, region to, std::shared_ptr<const void> owner = nullptr);
  void set_fill(region to, std::string pattern);

  struct nodes {
    node_request first;
    /// What must follow before the command's event completes: collecting printed text, or uploading what was copied.
    std::optional<node_request> sequel;
    /// For a replay: the nodes between those two, with their states and edges, and the graph's latest replay.
    std::vector<node_request> between;
    node_ref* last_replay = nullptr;
  };

  /// Validates and binds, and so may throw. It changes nothing in the graph.
  nodes finish(const std::shared_ptr<error_sink>& queue, bool profiled);
  /// Makes `profile` show a copy or a fill as one command. For the nodes from `finish`, once they have their states.
  void mark_for_profile(node_request& first, std::optional<node_request>& sequel) const;
  /// capture.cpp. The same for a command that joins a graph.
  captured_group capture(const property_list& graph_properties);

 private:
  struct argument_source {
    memory_source memory;
    bool is_set = false;
    std::shared_ptr<parameter_impl> dynamic;
  };

  struct copy_action {
    region from;
    region to;
    std::shared_ptr<const void> owner;
  };
  struct fill_action {
    region to;
    std::string pattern;
  };
  using action =
      std::variant<std::monostate, kernel, host_work, copy_action, fill_action, std::shared_ptr<executable_impl>>;

  [[nodiscard]] bool is_required(const std::shared_ptr<const accessor_impl>& accessor) const;
  void set_action(action chosen);
  void finish_action(const std::shared_ptr<error_sink>& queue, bool profiled);
  /// False if there are no work-items, and so nothing to do.
  bool finish_launch(const kernel& code);
  void finish_copy(copy_action& copy, bool profiled);
  void finish_fill(fill_action& fill, bool profiled);
  void write_on_host(const region& to, bool profiled, std::function<void()> task);
  [[nodiscard]] bool suits_device(const region& end) const;
  /// Makes the copy a single transfer, if it is between the device and ordinary memory and one transfer can do it.
  /// Returns whether it has.
  bool try_transfer(const copy_action& copy);
  /// Takes the work and the uses of that node.
  void become(node_request made);
  void add_uses(const region& end, use_kind kind);

  const device_impl* m_target;
  std::shared_ptr<link> m_link;
  node_request m_request;
  std::optional<node_request> m_sequel;
  common::pooled_vector<std::shared_ptr<const accessor_impl>> m_accessors;
  std::vector<recorded_as> m_recorded_events;
  bool m_follows_running_command = false;
  action m_action;
  /// Whether the command is being recorded. It will then run many times, so it must hold nothing that serves only one
  /// run.
  bool m_is_recorded = false;
  wire::launch m_launch;
  common::pooled_vector<argument_source> m_arguments;
};

}  // namespace clmux::detail
