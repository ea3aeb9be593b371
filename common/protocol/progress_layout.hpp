#pragma once

// The specification of a session's progress record: the memory in which its worker notes how far each node has come.
// The worker creates it and alone writes to it. The client reads it once the worker has died.
//
// A kernel's stray store may have changed any of it. So each word is a token, which random bytes do not imitate, and
// what has no token may have run.

#include "common/protocol/channel_layout.hpp"

namespace clmux::common {

enum class progress_fact : std::uint8_t {
  /// The worker has taken so many nodes from its carrier.
  accepted = 1,
  /// The node of this id can be sent again: the driver has had no part of it, or only the start of a transfer.
  waiting = 2,
  succeeded = 3,
};

constexpr std::uint64_t progress_token(progress_fact fact, std::uint64_t number) {
  constexpr std::uint64_t odd_factor = 0x9E37'79B9'7F4A'7C15;
  return (number << 2 | static_cast<std::uint64_t>(fact)) * odd_factor;
}

struct progress_layout {
  /// It counts a node only once that has its slot.
  std::atomic<std::uint64_t> accepted;
  /// In no order. A node keeps its slot until the client must have read its completion.
  std::array<std::atomic<std::uint64_t>, window> nodes;
};

}  // namespace clmux::common
