#pragma once

#include <cstddef>
#include <cstdint>

namespace clmux::common {

/// The newest version of `clmux.v1` that this release speaks.
inline constexpr std::uint32_t protocol_version = 1;

inline constexpr const char* system_directory = "/run/clmux";
inline constexpr const char* session_socket_name = "session.sock";
inline constexpr const char* control_socket_name = "control.sock";

/// The gRPC metadata that carries a caller's token.
inline constexpr const char* token_key = "clmux-token";

/// In a program's environment, its `v1::Hello::Attach::tag`.
inline constexpr const char* tag_variable = "CLMUX_RECORDING";

inline constexpr std::size_t max_label_size = 256;
inline constexpr std::size_t max_name_size = 256;
inline constexpr std::size_t max_entry_size = std::size_t{64} << 10;
inline constexpr std::size_t max_graph_commands = 65536;
inline constexpr int max_rpc_size = 64 << 20;

/// Buffers start at multiples of this in their segments: the size of OpenCL's widest type.
inline constexpr std::size_t buffer_alignment = 128;

/// Whether a device can repeat a pattern of this size, starting at this offset.
constexpr bool is_fillable(std::size_t pattern_size, std::uint64_t offset) {
  return pattern_size != 0 && buffer_alignment % pattern_size == 0 && offset % pattern_size == 0;
}

}  // namespace clmux::common
