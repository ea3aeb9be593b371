#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include <boost/intrusive/list.hpp>

#include "client/core/commands/recorded_graph.hpp"

namespace clmux::detail {

struct use {
  std::shared_ptr<storage> data;
  /// Not empty.
  byte_range range;
  use_kind kind = use_kind::read;
};

/// It only passes order and failure on.
struct no_work {};

/// The worker runs it. Its buffers are bound on that link.
struct device_work {
  std::shared_ptr<link> through;
  /// Without its id, name and edges.
  v1::Node command;
  std::shared_ptr<program> code;
  /// For a transfer: where its buffer starts in the segment.
  std::byte* host = nullptr;
  /// For a replay.
  std::shared_ptr<recorded_graph> replayed;
  /// For a transfer that names its place on the host.
  std::shared_ptr<host_segment> segment;
};

/// The pool runs it, and destroys it even if it must not run, so that no other thread meets the user's code.
struct host_work {
  std::function<void()> task;
};

/// The library's own work, over so soon that the thread which finds it ready runs it under the runtime's mutex.
struct brief_work {
  std::function<void()> task;
};

/// It is `running` once the program may use the bytes, and ends when the program says so.
struct host_hold {
  bool is_user_event = false;
};

struct node_group;

inline constexpr std::string_view host_task_kind = "a host task";

struct node_request {
  std::variant<no_work, device_work, host_work, brief_work, host_hold> work;
  boost::container::small_vector<use, 4> uses;
  dependency_list dependencies;
  std::shared_ptr<node_state> state = std::make_shared<node_state>();
  /// The queue that it counts towards, if any.
  std::shared_ptr<node_group> group;
  /// Whether its failure becomes one of the group's errors.
  bool reports_failure = true;
  /// For a host node: plan its transfers only once its predecessors have ended, and count them in its time.
  bool stages_late = false;
  /// An unfinished node whose queue and whose place in it this one shares, in place of `group`.
  common::node_id on_behalf_of{};
  /// For messages: the user's name for it, if any; and what it is, unless it is a launch.
  std::string name;
  const char* kind = "a command";
};

/// A node that has not ended. It must not be destroyed under the runtime's mutex.
struct node : node_request, boost::intrusive::list_base_hook<> {
  explicit node(node_request&& request) : node_request{std::move(request)} {}

  /// Whether the transfers that it needs have been planned.
  bool staged = false;
  /// Its place among its queue's commands.
  common::node_id rank{};
  /// How many nodes had been sent, with this one.
  std::uint64_t sent_as = 0;
  /// Unfinished writers of its USM, which it may or may not follow. It fails if one has by the time it ends.
  dependency_list suspects;
  /// `v1::Span::after`, while the process is traced.
  std::vector<std::uint64_t> traced_after;
};

/// How one command failed.
struct command_error {
  common::error described;
  /// What a host task threw, which stands in for `described`.
  std::exception_ptr thrown;
};

/// A queue, as far as the graph knows one. Guarded by the runtime's mutex.
struct node_group {
  /// In the order of their ranks.
  boost::intrusive::list<node> unfinished;
  std::vector<command_error> errors;
};

/// Null unless it is a device node.
inline link* link_for(const node_request& subject) {
  const auto* work = std::get_if<device_work>(&subject.work);
  return work != nullptr ? work->through.get() : nullptr;
}

/// Such as "kernel 'blur'".
std::string describe(const node_request& request);

/// The error of a node that did not run, or of contents that cannot be read, because of `cause`.
common::error consequence_of(const common::error& cause, const std::string& subject);

}  // namespace clmux::detail
