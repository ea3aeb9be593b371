#pragma once

#include <vector>

#include "server/device/cuda/module.hpp"

namespace clmux::server::cuda {

/// What turning commands into calls needs to know of a device.
struct call_setup {
  /// Loads the kernel that fills.
  static common::result<call_setup> create(const context& device);

  /// The most groups along each axis of one call.
  std::array<unsigned, 3> max_grid{};
  function_handle fill = nullptr;
};

/// Turns a launch or a fill into calls of a kernel. It keeps its memory from one command to the next. One thread at a
/// time.
class kernel_calls {
 public:
  explicit kernel_calls(const call_setup& setup) : m_setup{setup} {}
  kernel_calls(const kernel_calls&) = delete;
  kernel_calls& operator=(const kernel_calls&) = delete;

  // These give 0, or the OpenCL status with which the command is refused. The command must outlive the calls.

  std::int32_t begin(const launch_command& launch);
  std::int32_t begin(const fill_command& fill);

  /// It is valid until `advance` or `begin`.
  [[nodiscard]] const kernel_call& current() const { return m_call; }
  /// False after the last. Only a range that passes the limits of CUDA's grid needs more than one.
  bool advance();
  [[nodiscard]] bool is_one_call() const { return m_call.grid == m_range.groups; }
  /// Replaces `bytes` with a description of the current call. Two launches of a kernel have equal descriptions only if
  /// their calls are equal.
  void describe(const launch_command& launch, std::string& bytes) const;

 private:
  std::int32_t bind_arguments(const launch_command& launch, const ptx::kernel_abi& abi);
  void place_call();

  call_setup m_setup;
  kernel_call m_call;
  /// One for each parameter. Addresses and offsets are kept in `m_words`.
  std::vector<void*> m_parameters;
  std::vector<std::uint64_t> m_words;
  std::array<char, 128> m_pattern{};
  ptx::range_values m_range;
  std::array<std::uint32_t, 3> m_offset{};
};

box_copy box_of(const copy_command& copy);

}  // namespace clmux::server::cuda
