#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include <boost/intrusive/list.hpp>

#include "client/core/memory/staging_ring.hpp"
#include "client/core/memory/storage.hpp"
#include "common/protocol/commands.hpp"

namespace clmux::detail {

struct use {
  std::shared_ptr<storage> data;
  /// Not empty.
  byte_range range;
  use_kind kind = use_kind::read;
  /// The kernel's parameter is declared read-only, so nobody expects new contents. A kernel that runs could still
  /// write.
  bool is_input = false;
};

/// A node that runs nothing. It only passes order and failure from its predecessors to its successors.
struct no_work {};

/// The worker runs it. Its buffers are bound on that link.
struct device_work {
  std::shared_ptr<link> through;
  wire::command command;
  /// What the command needs beside its buffers: a program, a recorded graph or a segment.
  std::shared_ptr<const void> keeps;
  /// For a launch.
  const v1::KernelSignature* kernel = nullptr;

  /// For a transfer: its first byte on the host.
  std::byte* host = nullptr;
  /// For a small transfer that a copy on the host could stand in for: the program's memory. The node has one use.
  std::span<std::byte> ordinary;
  /// Unless null, `host` lies here, and the bytes are copied between that and `ordinary`.
  staging_ring::reservation staging{nullptr, {}};

  /// It has no command, and the worker need not see it if it has nothing to wait for.
  bool is_marker = false;
  /// For an OpenCL program's launch, which a native driver would refuse in the call: if the driver refuses it, its
  /// memory stays readable.
  bool may_be_refused = false;
  // As in `wire::node_header`.
  bool profiled = false;
  bool awaited = false;
  bool leased = false;
  wire::priority most_priority = wire::priority::high;
  /// Unless 0, its kernels may follow pointers to what the device held in this `link::epoch`.
  std::uint64_t epoch = 0;

  [[nodiscard]] bool is_staged(wire::direction way) const {
    return staging && std::get<wire::transfer>(command).way == way;
  }
};

/// It only passes order and failure on, and does so in the worker, so that commands behind it need not wait for this
/// process.
inline device_work marker_on(std::shared_ptr<link> through) {
  return {.through = std::move(through), .is_marker = true};
}

/// A host task. A thread of the pool runs it, or destroys it if it must not run, so that the user's code stays off all
/// other threads.
struct host_work {
  std::function<void()> task;
};

/// Up to this, a copy takes less time than giving up the graph's mutex and taking it again may.
inline constexpr std::size_t small_copy_size = std::size_t{64} << 10;
/// Up to this, handing a copy to another thread would take longer than making it.
inline constexpr std::size_t brief_copy_size = std::size_t{1} << 20;

/// A copy or a fill on the host. It never blocks, and holds nothing of the user's.
struct copy_work {
  std::function<void()> task;
  std::size_t bytes = 0;
};

/// It is `running` once the program may use the bytes, and ends when the program says so.
struct host_hold {
  bool is_user_event = false;
};

struct node_group;

inline constexpr std::string_view host_task_kind = "a host task";

/// A read, a write, a copy, a fill or a mapping as the program made it, for `clmuxctl profile`.
struct whole_command {
  v1::CommandKind kind{};
  std::size_t bytes = 0;
  /// Of its nodes.
  node_ref first;
  node_ref last;
};

struct node_request {
  std::variant<no_work, device_work, host_work, copy_work, host_hold> work;
  common::pooled_vector<use> uses;
  dependency_list dependencies;
  std::shared_ptr<node_state> state = common::make_pooled<node_state>();
  /// The queue that it counts towards, if any. A `shared_ptr` owns that.
  node_group* group = nullptr;
  /// Whether its failure becomes one of the group's errors.
  bool reports_failure = true;
  /// For a host node: plan its transfers only once its predecessors have ended, and count them in its time.
  bool stages_late = false;
  /// If set, this node counts as part of that unfinished node: it has the same queue and the same rank, and `group` is
  /// not used.
  common::node_id on_behalf_of{};
  /// For messages: the user's name for it, if any; and what it is, unless it is a launch.
  std::string name;
  const char* kind = "a command";
  /// Null unless the process is being profiled.
  std::shared_ptr<const whole_command> part_of;
};

/// A node that has not ended. Guarded by the graph's mutex.
struct node : node_request, common::vertex<node>, boost::intrusive::list_base_hook<> {
  explicit node(node_request&& request) : node_request{std::move(request)} {}

  /// Whether the transfers that it needs have been planned.
  bool staged = false;
  /// The worker has failed it without running it.
  bool was_left_out = false;
  /// How many workers have died while it was waiting in them.
  std::uint8_t crashes = 0;
  /// Once it has been sent: its place among the nodes that its worker has been sent, from 1.
  std::uint64_t sent_as = 0;
  /// Orders the node among the commands of its queue.
  common::node_id rank{};
  /// In one of its link's `send_window`'s queues.
  boost::intrusive::list_member_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>> in_window;
  /// Nodes that write USM which this node uses, and that had not ended when it was staged. No edge need join them to
  /// it. This node fails if one of them has failed by the time that it ends.
  node_list usm_writers;
  /// `v1::Span::after`, while the process is traced.
  std::vector<std::uint64_t> traced_after;
};

/// How one command failed.
struct command_error {
  common::error described;
  /// What a host task threw, which stands in for `described`.
  std::exception_ptr thrown;
};

/// The launches of one OpenCL context that the driver has refused, and that the program has not yet been told of
/// through their events or their own queue. A refused launch leaves its memory readable, so a program that waits only
/// on other queues would never notice: those waits report it. Guarded by the graph's mutex, though any thread may read
/// `count`.
struct refusal_log {
  struct entry {
    std::weak_ptr<node_group> queue;
    common::failure cause;
    std::uint64_t number = 0;
  };

  std::vector<entry> untold;
  std::atomic<std::uint64_t> count = 0;
};

/// A queue, as far as the graph knows one. Guarded by the graph's mutex.
struct node_group : std::enable_shared_from_this<node_group> {
  /// In the order of their ranks.
  boost::intrusive::list<node> unfinished;
  std::vector<command_error> errors;
  /// Null for the C++ library's queues. The member after it is the log's `count` when this queue was made or last
  /// reported errors.
  std::shared_ptr<refusal_log> refusals;
  std::uint64_t refusals_told = 0;
  /// Keeps it alive while it has nodes.
  std::shared_ptr<node_group> self;
};

/// Null unless it is a device node.
inline link* link_for(const node_request& subject) {
  const auto* work = std::get_if<device_work>(&subject.work);
  return work != nullptr ? work->through.get() : nullptr;
}

/// Such as "kernel 'blur'".
std::string describe(const node_request& request);

common::failure data_went_with_worker();

/// The error of a node that did not run, or of contents that cannot be read, because of `cause`.
common::error consequence_of(const common::error& cause, const std::string& subject);

}  // namespace clmux::detail
