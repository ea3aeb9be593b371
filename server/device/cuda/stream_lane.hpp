#pragma once

#include <boost/container/small_vector.hpp>

#include "server/device/batch_lane.hpp"
#include "server/device/cuda/sequence_cache.hpp"

namespace clmux::server::cuda {

/// A `batch_lane` on a CUDA stream. After each batch the stream writes the batch's end into pinned memory.
class stream_lane : public batch_lane {
 public:
  struct resources {
    stream_handle stream = nullptr;
    event_handle join = nullptr;
    /// One word of pinned memory that holds 0, as the host and as the device see it.
    std::uint32_t* flag = nullptr;
    address flag_address = 0;
  };

  stream_lane(const context& device, const call_setup& setup, const resources& own)
      : m_device{&device}, m_own{own}, m_calls{setup}, m_sequences{device, setup} {}

  [[nodiscard]] bool profiles() const final { return true; }
  [[nodiscard]] bool can_await(std::span<const awaited_command> commands) const final;
  void enqueue(const lane_order& order) override;
  [[nodiscard]] std::int32_t check_context() final;

 private:
  struct join : awaited_command {
    /// The other lane's command that is held back for it.
    std::uint64_t held = 0;
    /// No later command of that lane's is awaited too.
    bool is_latest = false;
  };

  struct alignas(common::cache_line) native_slot {
    /// As `lane_order::on_other_lanes`, until the stream has been told to wait for them.
    boost::container::small_vector<join, 2> awaited;
    /// Recorded before a command that `follows_marker`. It is made when the slot first has one.
    event_handle mark = nullptr;
    /// Before and after a profiled command. They are made when the slot first has one.
    std::array<event_handle, 2> stamps{};
  };

  bool prepare(std::uint64_t number) final;
  std::int32_t submit(std::uint64_t number) final;
  void end_batch(std::uint64_t first, std::uint64_t end) final;
  [[nodiscard]] bool has_ended(std::uint64_t first, std::uint64_t end) final;
  std::optional<driver_times> conclude(std::uint64_t number, command_end& end) final;

  /// Sends this launch and the next few as one graph, if they are waiting and have one.
  bool send_sequence(std::uint64_t first);
  std::int32_t send(const command& work);
  /// The calls that `m_calls` has begun.
  std::int32_t send_calls();
  /// For calls that only a lost context can fail. Any thread.
  void note(status given);

  /// A stream can wait for a mark in another, or for all that the other has been given. So when a command is awaited,
  /// its lane's next is held back until the waiting stream has been told. This counts the holds.
  std::atomic<std::uint32_t>& holds_on(std::uint64_t number) { return m_holds[number % m_holds.size()]; }

  const context* m_device;
  resources m_own;
  std::atomic<std::int32_t> m_lost_with = 0;
  std::array<native_slot, lane_depth> m_native;
  alignas(common::cache_line) std::array<std::atomic<std::uint32_t>, 2 * lane_depth> m_holds{};

  // Whichever thread feeds has these.
  alignas(common::cache_line) kernel_calls m_calls;
  sequence_cache m_sequences;
  /// The commands before this are in the stream.
  std::uint64_t m_sent_until = 0;
  rank m_rank = usual_rank;
};

/// They are shared out among so many feeders, which spin for so long before they sleep.
common::result<std::vector<std::unique_ptr<lane>>> make_lanes(const context& device, const call_setup& setup,
                                                              std::size_t count, std::size_t feeders,
                                                              std::chrono::microseconds spin);

}  // namespace clmux::server::cuda
