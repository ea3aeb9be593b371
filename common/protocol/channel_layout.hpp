#pragma once

// The specification of the memory that a session with a ring shares with its worker.
//
// The client creates it, zeroed, and sends it with its Hello. Integers are in the host's byte order. Counters only
// grow; a position is a counter modulo its ring's capacity. Each side keeps its own counters in private memory and only
// publishes them here, and the worker copies an entry out before it looks at it: the client may write anything
// anywhere. No lock spans the processes. Where one side raises a flag and then looks for work, while the other
// publishes work and then looks at the flag, all four accesses are sequentially consistent, so no wake-up is lost.

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

namespace clmux::common {

inline constexpr std::size_t cache_line = 64;
inline constexpr std::size_t entry_ring_size = std::size_t{128} << 10;

/// The most nodes that a session may have sent whose completions it has not read.
inline constexpr std::uint32_t window = 1024;

/// How many buffers a session may have set aside: see `v1::SetAside`.
inline constexpr std::size_t spare_slots = 64;

/// The fields of `v1::Completion`.
struct completion_record {
  std::uint64_t node = 0;
  std::uint64_t start_ns = 0;
  std::uint64_t end_ns = 0;
  std::int32_t driver_status = 0;
  std::uint16_t outcome = 0;
  std::uint8_t estimated = 0;
  /// From version 2: so many nodes, numbered just below `node`, succeeded just before it. They get no records of their
  /// own, and none of them is profiled.
  std::uint8_t preceding = 0;
};

/// A futex, on which the client's threads wait for completions.
struct wake_word {
  /// Either side adds one, and then wakes the futex if there are sleepers.
  std::atomic<std::uint32_t> changes;
  /// The client counts its threads that are asleep on `changes`, or about to be.
  std::atomic<std::uint32_t> sleepers;
};

struct channel_layout {
  /// Client: the bytes written to `entries`.
  alignas(cache_line) std::atomic<std::uint64_t> entry_bytes_written;
  /// Client, from version 2: `entry_bytes_written` when it last looked for a node's end. Until it does, the worker may
  /// let ends gather for a moment.
  std::atomic<std::uint64_t> entry_bytes_awaited;
  /// Worker: the bytes read from `entries`.
  alignas(cache_line) std::atomic<std::uint64_t> entry_bytes_read;

  /// The worker sets it when it stops watching `entry_bytes_written`. The client clears it, and rings the doorbell.
  alignas(cache_line) std::atomic<std::uint32_t> doorbell_wanted;
  /// The client sets it when `entries` is full. The worker clears it on reading some, and sends a Notice.
  std::atomic<std::uint32_t> room_wanted;
  /// The client sets it when no thread is watching for a completion that matters. The worker clears it on writing one,
  /// and sends a Notice.
  std::atomic<std::uint32_t> notice_wanted;
  /// Worker: how long a waiting thread should spin before it sleeps. It knows what else needs the cores.
  std::atomic<std::uint32_t> spin_microseconds;

  /// Worker: the records written to `completions`. The window keeps it from overtaking the client.
  alignas(cache_line) std::atomic<std::uint64_t> completions_written;
  wake_word wake;

  /// Each entry is its length as four bytes, then an encoded `v1::Entry` or a packed node. Both may wrap around the
  /// end.
  alignas(cache_line) std::array<std::byte, entry_ring_size> entries;
  std::array<completion_record, window> completions;

  // In version 1 the memory ends here.

  /// Worker: not 0 while the session is too near a limit to set buffers aside.
  alignas(cache_line) std::atomic<std::uint32_t> spares_refused;
  /// Worker: not 0 if a thread that spins should yield its core, as there is none to spare.
  std::atomic<std::uint32_t> spin_yields;
  /// The client stores a `v1::SetAside::ticket`. Whichever side then exchanges it for 0 decides what becomes of the
  /// buffer: the client uses it again or releases it, and the worker releases it.
  std::array<std::atomic<std::uint64_t>, spare_slots> spare_tickets;
};

constexpr std::size_t layout_size(std::uint32_t version) {
  return version >= 2 ? sizeof(channel_layout) : offsetof(channel_layout, spares_refused);
}

static_assert(std::atomic<std::uint64_t>::is_always_lock_free);
static_assert(sizeof(completion_record) == 32);
static_assert(offsetof(channel_layout, doorbell_wanted) == 128);
static_assert(offsetof(channel_layout, wake) == 200);
static_assert(offsetof(channel_layout, entries) == 256);
static_assert(layout_size(1) == 256 + entry_ring_size + window * sizeof(completion_record));

}  // namespace clmux::common
