#pragma once

#include <array>
#include <atomic>

#include "common/protocol/channel_layout.hpp"
#include "server/device/lane.hpp"

namespace clmux::server {

/// A lane that hands its commands to the driver in batches, and times them. The calls to the driver, and how the end of
/// a batch is noticed, are left to the classes that derive from it. Commands are numbered from 0.
///
/// `feed` may run on a thread of its own. A slot is that thread's from `enqueue` until its batch has been fed.
class batch_lane : public lane {
 public:
  void enqueue(const lane_order& order) override;
  [[nodiscard]] std::optional<command_end> poll() final;

  /// Gives the driver commands up to the end of one batch. False if there was nothing to do.
  bool feed();

 protected:
  struct alignas(common::cache_line) slot {
    lane_order order;
    std::int32_t status = 0;
    std::uint64_t enqueued_ns = 0;
    /// In a batch's first slot: the number after its last.
    std::uint64_t batch_end = 0;
    /// Set beforehand if it needs a command on another lane that the driver did not take.
    bool is_left_out = false;
    /// Whether the driver has taken it.
    bool is_taken = false;
  };

  /// Lets the last batch end with the commands so far, though it is not full.
  void close_batch() { m_closed_at.store(m_enqueued, std::memory_order_release); }
  /// In place of `enqueue` and `close_batch`, while no lane has a command: then the feeding thread is not in the
  /// driver.
  void feed_at_once(const lane_order& order);
  /// Lets the commands that have ended be seen, though the rest of their batch has not. `has_ended` must take any run.
  void split_oldest_batch();

  /// The number of the next command. For the dispatch thread only.
  [[nodiscard]] std::uint64_t next_number() const { return m_enqueued; }
  [[nodiscard]] std::uint64_t oldest_number() const { return m_taken; }
  /// Whether that command has been given to the driver, or left out. Any thread.
  [[nodiscard]] bool is_submitted(std::uint64_t number) const {
    return number < m_submitted.load(std::memory_order_acquire);
  }
  slot& at(std::uint64_t number) { return m_slots[number % lane_depth]; }

  /// For the thread that feeds: the number after the last command that it may look ahead to. If any of the latest
  /// commands was not taken, later ones may be left out, and then this is 0.
  [[nodiscard]] std::uint64_t sure_until() const {
    return m_dropped == 0 ? m_given.load(std::memory_order_acquire) : 0;
  }

  // Whichever thread feeds calls these three.

  /// Before each command. False if that must wait, and then it is asked again.
  virtual bool prepare(std::uint64_t /*number*/) { return true; }
  /// Makes the driver's calls for it. Gives 0, or an OpenCL status.
  virtual std::int32_t submit(std::uint64_t number) = 0;
  /// After the batch's commands.
  virtual void end_batch(std::uint64_t first, std::uint64_t end) = 0;

  [[nodiscard]] virtual bool has_ended(std::uint64_t first, std::uint64_t end) = 0;
  /// How long after it was submitted a command started, and how long it took, by the driver's clock.
  struct driver_times {
    std::uint64_t delay_ns = 0;
    std::uint64_t duration_ns = 0;
  };
  /// For a command that has ended: adds what the driver knows to `end`, and lets go of what was kept for it.
  virtual std::optional<driver_times> conclude(std::uint64_t number, command_end& end) = 0;

 private:
  void submit_next();
  void prefetch_after(std::uint64_t number, std::uint64_t given);
  command_end take_oldest();

  std::array<slot, lane_depth> m_slots;

  alignas(common::cache_line) std::atomic<std::uint64_t> m_given = 0;
  std::atomic<std::uint64_t> m_closed_at = 0;

  // Whichever thread feeds writes these.
  alignas(common::cache_line) std::atomic<std::uint64_t> m_fed = 0;
  /// Which commands the driver did not take, in the order of `lane_order::needs`.
  alignas(common::cache_line) std::uint64_t m_dropped = 0;
  /// The batch that is open has the commands from `m_fed` up to this, and is expected to take so long.
  std::atomic<std::uint64_t> m_submitted = 0;
  std::chrono::nanoseconds m_open_time{};

  // For the dispatch thread only.
  alignas(common::cache_line) std::uint64_t m_taken = 0;
  std::uint64_t m_enqueued = 0;
  /// The end of the last batch that was seen to have ended, and when it was.
  std::uint64_t m_ended = 0;
  std::uint64_t m_seen_ns = 0;
  std::uint64_t m_last_end_ns = 0;
};

}  // namespace clmux::server
