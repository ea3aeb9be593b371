#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>

namespace clmux::common {

/// The newest version of `clmux.v1` that this release speaks.
inline constexpr std::uint32_t protocol_version = 2;

inline constexpr const char* system_directory = "/run/clmux";
inline constexpr const char* session_socket_name = "session.sock";
inline constexpr const char* control_socket_name = "control.sock";
/// An empty file in a grant's directory. While it is there, a daemon that has gone is expected back.
inline constexpr const char* grant_file_name = "granted";

/// The gRPC metadata that carries a caller's token.
inline constexpr const char* token_key = "clmux-token";

/// In a program's environment, its `v1::Hello::Attach::tag`.
inline constexpr const char* tag_variable = "CLMUX_RECORDING";
/// Set for a program whose sessions are to be a `v1::Hello::Attach::probe`.
inline constexpr const char* probe_variable = "CLMUX_PROBE";
/// The value of `$SYCL_DEVICE_ALLOWLIST`, without which DPC++ hides every OpenCL device but those of a few vendors.
inline constexpr const char* sycl_device_allowlist = "BackendName:opencl";

inline constexpr std::size_t max_label_size = 256;
inline constexpr std::size_t max_name_size = 256;
/// Of a kernel's name in a span. A mangled name cannot be read once it is cut, and the demangler reads no longer ones.
inline constexpr std::size_t max_symbol_size = 1024;
inline constexpr std::size_t max_entry_size = std::size_t{96} << 10;
inline constexpr std::size_t max_graph_commands = 65536;
inline constexpr std::size_t max_variable_part = std::size_t{256} << 10;
inline constexpr int max_buffers_in_call = 4096;
inline constexpr int max_rpc_size = 64 << 20;

/// Buffers start at multiples of this in their segments: the size of OpenCL's widest type.
inline constexpr std::size_t buffer_alignment = 128;

/// Transfers are faster from memory that is pinned, and a worker pins a segment in aligned pieces of this size.
inline constexpr std::size_t slab_size = std::size_t{32} << 20;

/// Rounds a buffer's size up, so that similar buffers can use the same memory. There are eight classes for each
/// doubling, so at most an eighth is wasted.
constexpr std::size_t size_class(std::size_t size) {
  const std::size_t step = std::max<std::size_t>(512, std::bit_floor(size) / 8);
  return (size + step - 1) / step * step;
}

/// Whether a device can repeat a pattern of this size, starting at this offset.
constexpr bool is_fillable(std::size_t pattern_size, std::uint64_t offset) {
  return pattern_size != 0 && buffer_alignment % pattern_size == 0 && offset % pattern_size == 0;
}

}  // namespace clmux::common
