#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "clmux/v1/objects.pb.h"
#include "common/protocol/commands.hpp"
#include "server/shared/activity.hpp"

namespace clmux::server {

// Each back end derives its own types from these, and is never given another back end's.
struct native_memory {};
struct native_program {};
struct native_graph {};

struct recorded_graph;
class buffer_charge;
class client_segment;

/// Some of a client's segment that the driver may have pinned. For the dispatch thread only.
struct pin_state {
  bool is_pinned = false;
};

/// A buffer as the device has it. It lives until its session and the commands that use it have all let go.
struct device_buffer {
  /// Declared first so that it is released last, after the memory has been freed.
  std::shared_ptr<buffer_charge> charge;
  /// Its range of the client's segment, and what keeps that mapped.
  std::span<std::byte> host;
  std::shared_ptr<client_segment> segment;

  std::shared_ptr<native_memory> memory;
  /// May be more than `host.size()`.
  std::size_t native_size = 0;
  /// Where it is, on a device with locations.
  std::optional<std::uint32_t> location;
  /// The last session for which `memory` was cleared; null if the memory is the client's own. The value stays with the
  /// memory while that is in the pool. Only the dispatch thread uses it.
  common::session_id* cleared_for = nullptr;
  /// `memory` has held nothing of another session's, so its first use needs no clearing.
  bool is_clean = false;
  /// See `v1::CreateBufferReply::kept_at`.
  std::uint64_t kept_at = 0;
  /// Kernels may reach it through stored pointers.
  bool has_shared_address = false;
  /// The node that is clearing it, if any. For the dispatch thread only.
  common::node_id clearing{};
  /// Commands on such a buffer run one at a time, since a launch may copy all of it to and from a shadow image.
  bool holds_image = false;
  /// If so, the latest of them. For the dispatch thread only.
  common::node_id last_user{};
  /// Published: no command may write to it, or move it to or from the host.
  bool read_only = false;
  /// For traces: what has been uploaded since its last kernel, and the last that could write. For the dispatch thread
  /// only.
  std::size_t fresh_bytes = 0;
  std::string last_writer;
};

struct built_program {
  /// Null unless it is an executable.
  std::shared_ptr<native_program> native;
  std::vector<v1::KernelSignature> kernels;
  /// Tells programs apart for the life of the worker.
  std::uint64_t serial = 0;
  std::string log;
  /// CL_PROGRAM_BINARY_TYPE.
  std::uint32_t binary_type = 0;
  /// Empty unless its request was `for_binary`.
  std::string binary;
  /// The program has variables that outlive a launch, so sessions cannot share it.
  bool has_variables = false;
  /// See `v1::BuildRequest::variables_lost`.
  bool variables_lost = false;
  /// Empty, or one for each kernel: why this back end cannot run it, such as "uses images or samplers". That is empty
  /// for a kernel that it can run.
  std::vector<std::string> obstacles;
  program_hash hash{};

  [[nodiscard]] std::string_view obstacle_to(std::size_t kernel) const {
    return obstacles.empty() ? std::string_view{} : obstacles[kernel];
  }
};

// A command has been validated, and owns all that it needs.

struct buffer_argument {
  /// Null for a null pointer.
  std::shared_ptr<device_buffer> buffer;
  std::size_t offset = 0;
  std::size_t size = 0;
  /// Unless null, the kernel gets the bytes as this.
  std::shared_ptr<const v1::Image> image;
};
struct local_argument {
  std::size_t size = 0;
};
struct sampler_argument {
  bool normalized = false;
  std::uint32_t addressing = 0;
  std::uint32_t filter = 0;

  auto operator<=>(const sampler_argument&) const = default;
};
/// Some of `launch_command::values`.
struct value_argument {
  std::size_t offset = 0;
  std::size_t size = 0;
};
using kernel_argument = std::variant<buffer_argument, local_argument, sampler_argument, value_argument>;

struct launch_command {
  std::shared_ptr<const built_program> program;
  std::size_t kernel = 0;
  common::pooled_vector<kernel_argument> arguments;
  common::pooled_vector<char> values;
  wire::sizes global;
  wire::sizes local;
  wire::sizes offset;
  /// Keeps the memory mapped that the kernel may reach through stored pointers.
  std::shared_ptr<const void> reachable;

  [[nodiscard]] const v1::KernelSignature& signature() const { return program->kernels[kernel]; }
};

struct copy_command {
  using pitches = wire::copy::pitches;

  std::shared_ptr<device_buffer> source;
  std::size_t source_offset = 0;
  std::shared_ptr<device_buffer> target;
  std::size_t target_offset = 0;
  /// Of each row. The pitches count only if there are several.
  std::size_t size = 0;
  std::size_t rows = 1;
  std::size_t slices = 1;
  pitches source_pitches;
  pitches target_pitches;
};

struct fill_command {
  std::shared_ptr<device_buffer> buffer;
  std::size_t offset = 0;
  std::size_t size = 0;
  std::string pattern;
};

struct transfer_command {
  wire::direction way = wire::direction::upload;
  std::shared_ptr<device_buffer> buffer;
  std::size_t offset = 0;
  std::size_t size = 0;
  /// The first byte on the host's side, and the client's segment that has it, if any.
  std::byte* host = nullptr;
  std::shared_ptr<client_segment> segment;
  /// Of the host's side. Null if that is never pinned.
  std::shared_ptr<const pin_state> pin;

  /// A buffer that was never cleared is the client's own memory, on a device that runs in place. It needs no pinning.
  [[nodiscard]] bool is_pinned() const { return pin ? pin->is_pinned : buffer && buffer->cleared_for == nullptr; }

  /// Takes its first bytes out, as a transfer of their own.
  transfer_command split_off(std::size_t bytes) {
    transfer_command first = *this;
    first.size = bytes;
    offset += bytes;
    host += bytes;
    size -= bytes;
    return first;
  }
};

/// Drivers clear nothing, so memory that is new to a session may hold another's data, also past the buffer's end.
inline fill_command clearing_of(const std::shared_ptr<device_buffer>& buffer) {
  const std::size_t pattern_size = buffer->native_size % sizeof(std::uint32_t) == 0 ? sizeof(std::uint32_t) : 1;
  return {buffer, 0, buffer->native_size, std::string(pattern_size, '\0')};
}

/// For one replay, another value for an argument of a recorded launch.
struct replay_update {
  std::size_t step = 0;
  std::size_t argument = 0;
  std::string bytes;
};

/// Makes those at the front of `updates` that are for that step, and drops them.
inline void apply_updates(std::size_t step, launch_command& launch, std::span<const replay_update>& updates) {
  for (; !updates.empty() && updates.front().step == step; updates = updates.subspan(1)) {
    const replay_update& change = updates.front();
    std::ranges::copy(change.bytes, &launch.values[std::get<value_argument>(launch.arguments[change.argument]).offset]);
  }
}

/// All the steps of a graph that has a `native` form.
struct replay_command {
  std::shared_ptr<const recorded_graph> graph;
  /// They fit their steps, and are in their order.
  std::vector<replay_update> updates;
};

/// `monostate` never reaches a lane.
using command =
    std::variant<std::monostate, launch_command, copy_command, fill_command, transfer_command, replay_command>;

inline bool prints(const command& work) {
  const auto* launch = std::get_if<launch_command>(&work);
  return launch != nullptr && launch->signature().prints();
}

/// Commands that have been validated once, to run many times.
struct recorded_graph {
  struct step {
    command work;
    /// The positions of earlier steps.
    std::vector<std::uint32_t> needs;
    std::string name;
  };

  std::vector<step> steps;
  /// All that the steps use, once each.
  std::vector<std::shared_ptr<device_buffer>> buffers;
  std::size_t launches = 0;
  /// Tells graphs apart for the life of the worker.
  std::uint64_t serial = 0;
  /// Null unless the driver can run it as one command.
  std::shared_ptr<native_graph> native;
};

}  // namespace clmux::server
