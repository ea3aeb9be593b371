#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <map>
#include <mutex>

#include "common/os/segment.hpp"
#include "server/device/driver.hpp"
#include "server/worker/objects/lasting_total.hpp"
#include "server/worker/scheduler/engine.hpp"

namespace clmux::server {

class pinner;

/// Where kernels find the buffers of a segment whose client has chosen its address.
struct shared_address {
  std::uint64_t start = 0;
  /// As `driver::reserve_addresses` gives it. If it is null, kernels use the segment itself.
  std::shared_ptr<void> reservation;
  /// Unless null, the whole segment is pinned.
  std::shared_ptr<void> pin;
};

/// Shared memory that a client has sent. It is pinned slab by slab, once transfers show that this pays. Pinning one
/// stops all launches for a few milliseconds.
class client_segment : public std::enable_shared_from_this<client_segment> {
 public:
  /// With no `pins`, it is never pinned.
  client_segment(std::shared_ptr<const common::mapping> memory, pinner* pins, shared_address address = {});

  [[nodiscard]] std::span<std::byte> bytes() const { return m_memory->bytes(); }
  [[nodiscard]] const shared_address& address() const { return m_address; }

  // The dispatch thread.

  /// For a piece that is about to be moved, and lies in one slab. Returns its `transfer_command::pin`.
  std::shared_ptr<const pin_state> note_transfer(std::size_t offset, std::size_t size);
  /// For pages that the client has given back. A pin would keep them, or have them charged to this process.
  void note_discarded(std::size_t offset, std::size_t size);

 private:
  friend class pinner;

  /// A slab, or the part of one between discarded ranges.
  struct region : pin_state {
    std::span<std::byte> bytes;
    std::shared_ptr<void> pin;
    bool wanted = false;
    std::size_t traffic = 0;
  };

  /// Null if the bytes touch a discarded range.
  std::shared_ptr<region> region_of(std::size_t offset, std::size_t size);
  /// False if the pinner has no room for it yet.
  bool charge();

  std::shared_ptr<const common::mapping> m_memory;
  pinner* m_pins;
  shared_address m_address;
  lasting_total::share m_charge;
  /// By their ends.
  std::map<std::size_t, std::shared_ptr<region>> m_regions;
  /// From each range's start to its end.
  std::map<std::size_t, std::size_t> m_discarded;
};

/// Pins and unpins, only ever with the lanes empty: otherwise the driver would stall every launch until the longest
/// kernel had ended. It pauses the engine for that, if the lanes look as if they will drain at once.
/// The dispatch thread's; it must outlive the segments, which any thread may release.
class pinner {
 public:
  using time_point = common::clock::time_point;
  /// As `driver::pin`.
  using pin_function = std::function<std::shared_ptr<void>(std::span<std::byte>)>;

  /// A pin keeps its whole segment mapped, so `most_bytes` bounds the segments that have any, counting those that
  /// await release. Any thread may call `wake`.
  pinner(pin_function pin, std::function<void()> wake, std::size_t most_bytes)
      : m_pin{std::move(pin)}, m_wake{std::move(wake)}, m_most_bytes{most_bytes} {}

  /// For a segment that must be pinned whole and at once. Any thread.
  common::result<std::shared_ptr<void>> pin_for_kernels(std::shared_ptr<const common::mapping> memory, driver& device);

  /// Unpins what awaits that, though kernels may be running. For when their room or their addresses are needed now.
  /// Any thread. Returns whether there was anything.
  bool release_unused();

  /// Before the engine advances. With `others_wait`, it takes at most a fifth of the time. Returns whether it
  /// has called the driver.
  bool tend(engine& runner, time_point now, bool others_wait);
  /// When to call `tend`, if nothing else happens.
  [[nodiscard]] std::optional<time_point> next_review(const engine& runner) const;

 private:
  friend class client_segment;

  /// The pin goes before the memory.
  struct held_slab {
    lasting_total::share charge;
    std::shared_ptr<const common::mapping> memory;
    std::shared_ptr<void> pin;
  };

  [[nodiscard]] bool has_work() const { return !m_wanted.empty() || m_has_unused.load(); }
  void work_once();
  void pin(const client_segment& segment, client_segment::region& part);
  /// The release of the result is left to `tend`.
  std::shared_ptr<void> hold(held_slab pinned);

  pin_function m_pin;
  std::function<void()> m_wake;
  std::size_t m_most_bytes;
  lasting_total m_bytes;
  std::deque<std::pair<std::weak_ptr<client_segment>, std::weak_ptr<client_segment::region>>> m_wanted;
  /// When the pause must end, while there is one.
  std::optional<time_point> m_pause_end;
  time_point m_next_pause;
  time_point m_next_work;

  std::mutex m_unused_mutex;
  std::vector<std::unique_ptr<held_slab>> m_unused;
  std::atomic<bool> m_has_unused = false;
};

}  // namespace clmux::server
