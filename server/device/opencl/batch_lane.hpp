#pragma once

#include <array>
#include <atomic>

#include "common/protocol/channel_layout.hpp"
#include "server/device/lane.hpp"
#include "server/device/opencl/enqueue.hpp"

namespace clmux::server {

/// A lane that hands its commands to the driver in batches, and times them. How the end of a batch is noticed is left
/// to the classes that derive from it. Commands are numbered from 0.
///
/// `feed` may run on a thread of its own. A slot is that thread's from `enqueue` until its batch has been fed.
class batch_lane : public lane {
 public:
  [[nodiscard]] bool profiles() const final { return m_profiles; }
  void enqueue(const lane_order& order) override;
  [[nodiscard]] std::optional<command_end> poll() final;
  [[nodiscard]] std::int32_t check_context() final;

  /// Gives the driver commands up to the end of one batch. False if there was nothing to do.
  bool feed();

 protected:
  struct alignas(common::cache_line) slot {
    lane_order order;
    enqueued_command made;
    cl_int status = CL_SUCCESS;
    std::uint64_t enqueued_ns = 0;
    /// In a batch's first slot: the number after its last.
    std::uint64_t batch_end = 0;
    /// It needs a command on another lane that the driver did not take.
    bool is_left_out = false;
    /// Of its wait for other lanes. That stays in the queue even if the command does not get there.
    cl::Event barrier;
  };

  /// Without `keeps_events`, only profiled commands have events.
  batch_lane(const open_device& device, cl::CommandQueue queue, bool profiles, bool keeps_events)
      : m_device{&device}, m_queue{std::move(queue)}, m_profiles{profiles}, m_keeps_events{keeps_events} {}

  /// Lets the last batch end with the commands so far, though it is not full.
  void close_batch() { m_closed_at.store(m_enqueued, std::memory_order_release); }
  /// In place of `enqueue` and `close_batch`, while no lane has a command: then the feeding thread is not in the
  /// driver.
  void feed_at_once(const lane_order& order);
  /// The number of the next command. The dispatch thread's.
  [[nodiscard]] std::uint64_t next_number() const { return m_enqueued; }
  [[nodiscard]] std::uint64_t oldest_number() const { return m_taken; }

  /// In `feed`, after the batch's commands.
  virtual void end_batch(std::uint64_t first, std::uint64_t end) = 0;
  [[nodiscard]] virtual bool has_ended(std::uint64_t first, std::uint64_t end) = 0;

  slot& at(std::uint64_t number) { return m_slots[number % lane_depth]; }
  [[nodiscard]] cl_command_queue queue() const { return m_queue(); }
  /// For calls that only a lost context can fail. Either thread.
  void note(cl_int status) {
    if (status != CL_SUCCESS && m_lost_with == CL_SUCCESS) m_lost_with = status;
  }
  /// Whether the event's command has ended, well or badly.
  [[nodiscard]] bool is_over(cl_event event);

 private:
  void submit(slot& next);
  void prefetch_after(std::uint64_t number, std::uint64_t given);
  command_end take_oldest();
  void split_oldest_batch();

  const open_device* m_device;
  cl::CommandQueue m_queue;
  bool m_profiles;
  bool m_keeps_events;
  std::atomic<cl_int> m_lost_with = CL_SUCCESS;
  std::array<slot, lane_depth> m_slots;

  alignas(common::cache_line) std::atomic<std::uint64_t> m_given = 0;
  std::atomic<std::uint64_t> m_closed_at = 0;

  // Whichever thread feeds writes these.
  alignas(common::cache_line) std::atomic<std::uint64_t> m_fed = 0;
  /// Which commands the driver did not take, in the order of `lane_order::needs`.
  alignas(common::cache_line) std::uint64_t m_dropped = 0;
  /// The batch that is open has the commands from `m_fed` up to this, and is expected to take so long.
  std::uint64_t m_submitted = 0;
  std::chrono::nanoseconds m_open_time{};

  // The dispatch thread's.
  alignas(common::cache_line) std::uint64_t m_taken = 0;
  std::uint64_t m_enqueued = 0;
  /// The end of the last batch that was seen to have ended, and when it was.
  std::uint64_t m_ended = 0;
  std::uint64_t m_seen_ns = 0;
  std::uint64_t m_last_end_ns = 0;
};

}  // namespace clmux::server
