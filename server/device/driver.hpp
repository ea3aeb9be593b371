#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "clmux/internal/compilation.pb.h"
#include "clmux/internal/supervision.pb.h"
#include "common/base/result.hpp"
#include "server/device/lane.hpp"
#include "server/device/slab_keeper.hpp"

namespace clmux::server {

/// The parameter that a new buffer will first be passed for.
struct first_use {
  std::shared_ptr<const built_program> program;
  std::size_t kernel = 0;
  std::uint32_t parameter = 0;
};

struct buffer_request {
  std::span<std::byte> host;
  std::shared_ptr<client_segment> segment;
  v1::Placement placement;
  std::optional<first_use> use;
  /// None for a buffer that sessions share.
  common::session_id owner{};
  /// Unless 0, where kernels must find it. If that is not where `host` is, it lies in `reservation`.
  std::uint64_t address = 0;
  std::shared_ptr<void> reservation;
  /// See `v1::CreateBufferRequest::kept_at`.
  std::uint64_t kept_at = 0;
  /// A pool that holds more than this is emptied before it takes new memory from the device.
  std::uint64_t max_pooled = UINT64_MAX;
};

/// How the worker must treat a device's lanes.
struct lane_policy {
  /// The driver reports ends by calling back, so nothing needs polling.
  bool calls_back = false;
  /// The device holds one program at a time. A failed command does not stop those behind it, and a flush waits for
  /// them to start, so a lane takes one command at a time.
  bool is_board = false;
  /// A build waits for every running kernel, and all launches wait for the build.
  bool builds_stall = false;
  /// The device starts kernels in the order of their launch. So a long kernel delays brief ones, unless it runs in
  /// another context.
  bool is_first_come = false;
  /// Whether the lanes act on `lane_order::precedence`.
  bool has_ranks = false;
  /// The cores that are left for clients to spin on, and how long the worker's own threads spin before they sleep.
  std::size_t spare_cores = 0;
  std::chrono::microseconds spin{};
};

/// The cores that this process may run on.
std::size_t usable_cores();
/// For a device that is not the host's CPU, whose lanes have so many threads that feed them.
lane_policy spinning_policy(std::size_t feeders);

/// How the worker must treat a device's compiler.
struct compiler_traits {
  /// How many processes may compile for the device at once, beside the worker. With none, the worker does.
  std::size_t compilers = 0;
  /// How many of them stay for later builds.
  std::size_t kept = 0;
  /// How long one waits for another build. Builds come in runs, and a driver takes long to start.
  std::chrono::milliseconds idle_time{};
  /// The driver ends its process if it cannot write to its cache.
  bool needs_disk = false;
  /// See `common::is_warning_option`.
  bool keeps_warning_options = false;
};
compiler_traits compiler_traits_of(const v1::Device& device);

struct compiled_program {
  /// Null unless it is an executable, and this process's driver has it.
  std::shared_ptr<native_program> native;
  internal::Compilation description;
  /// As `built_program::obstacles`.
  std::vector<std::string> obstacles;
};

/// Called once, before the part of a build that stalls launches. It may delay that, or refuse it.
using build_turn = std::function<common::result<>()>;

/// If not, it is a compiled object or a library, and has no kernels.
bool is_executable(const internal::Compilation& program);

/// A pool's surplus is given back once it has not been used for this long.
inline constexpr std::chrono::seconds pool_keep_time{1};

enum class trimming : bool { surplus, all };

/// One device's context in one back end: the worker's only way to the device. Any thread may call it, and any call may
/// block.
class driver {
 public:
  virtual ~driver() = default;

  [[nodiscard]] virtual const v1::Device& info() const = 0;
  [[nodiscard]] virtual lane_policy policy() const = 0;

  /// Every native queue that the worker will have. `on_end` runs on the driver's threads, and must outlive them.
  virtual common::result<std::vector<std::unique_ptr<lane>>> open_lanes(const std::function<void()>& on_end) = 0;

  virtual common::result<device_buffer> create_buffer(buffer_request request) = 0;
  /// While what it returns lives, transfers within that memory go straight to the device. Null if the driver refuses.
  /// On NVIDIA's driver both this and the release stall every launch until all running kernels have ended.
  virtual std::shared_ptr<void> pin(std::span<std::byte> host) = 0;
  /// Gives pooled memory back. On NVIDIA's OpenCL driver it stalls as `pin` does.
  virtual void trim_memory(trimming extent) = 0;
  /// Whether the pool holds more than it may keep from other workers for long. It never blocks.
  [[nodiscard]] virtual bool has_surplus_memory() const = 0;
  virtual void describe_memory(v1::WorkerUsage& usage) const = 0;

  /// `code` stands in for the request's own. Included files are unpacked below the working directory. `earlier`, unless
  /// it is null, describes the executable that the same code gave in another process, which makes this quick.
  virtual common::result<compiled_program> build(const v1::BuildRequest& request, std::string_view code,
                                                 const internal::Compilation* earlier,
                                                 const build_turn& await_turn) = 0;

  /// Before the first buffer. A back end that cannot export its memory has no use for it.
  virtual void keep_memory_with(slab_keeper& /*keeper*/) {}

  // Only a device that has `shared_addresses` and is not `in_place` needs these two. Each lasts while its result lives.

  /// Sets the addresses aside for buffers. Fails with `memory_allocation` if they are taken.
  virtual common::result<std::shared_ptr<void>> reserve_addresses(std::uint64_t /*start*/, std::size_t /*size*/) {
    return common::fail(common::error_code::feature_not_supported, "this back end cannot choose addresses");
  }
  /// Pins the memory, and lets kernels use it at the addresses that it has. Its release stalls as that of `pin` does.
  virtual common::result<std::shared_ptr<void>> share_with_kernels(std::span<std::byte> /*host*/) {
    return common::fail(common::error_code::feature_not_supported, "this back end's kernels cannot use host memory");
  }

  // Only a device that says that it has the features needs these two.

  virtual common::result<> query(const built_program& /*program*/, const v1::QueryRequest& /*request*/,
                                 v1::QueryReply& /*reply*/) {
    return common::fail(common::error_code::feature_not_supported, "this back end answers no queries");
  }
  virtual common::result<> access_variable(const built_program& /*program*/,
                                           const v1::AccessVariableRequest& /*request*/,
                                           v1::AccessVariableReply& /*reply*/) {
    return common::fail(common::error_code::feature_not_supported, "this back end cannot reach variables");
  }

  /// Gives a `recorded_graph::native`, or null. No step prints.
  virtual std::shared_ptr<native_graph> prepare_graph(const recorded_graph& /*recorded*/) { return nullptr; }
};

}  // namespace clmux::server
