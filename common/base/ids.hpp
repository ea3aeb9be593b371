#pragma once

#include <cstdint>
#include <type_traits>

namespace clmux::common {

// Each kind of id is its own type. 0 names nothing.
enum class node_id : std::uint64_t {};
enum class buffer_id : std::uint64_t {};
enum class segment_id : std::uint64_t {};
enum class program_id : std::uint64_t {};
enum class graph_id : std::uint64_t {};
enum class session_id : std::uint64_t {};

/// A worker numbers from here the nodes that it adds for its own purposes. The client hears nothing of them.
inline constexpr node_id first_internal{std::uint64_t{1} << 63};
constexpr bool is_internal(node_id node) { return node >= first_internal; }

/// The number that stands for an id on the wire and in logs.
template <typename Id>
constexpr std::underlying_type_t<Id> raw(Id id) {
  return static_cast<std::underlying_type_t<Id>>(id);
}

}  // namespace clmux::common
