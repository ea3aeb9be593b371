#pragma once

#include "server/device/batch_lane.hpp"
#include "server/device/opencl/enqueue.hpp"

namespace clmux::server {

/// A `batch_lane` on an OpenCL queue.
class queue_lane : public batch_lane {
 public:
  [[nodiscard]] bool profiles() const final { return m_profiles; }
  [[nodiscard]] std::int32_t check_context() final;

 protected:
  /// Without `keeps_events`, only profiled commands have events.
  queue_lane(const open_device& device, cl::CommandQueue queue, bool profiles, bool keeps_events)
      : m_device{&device}, m_queue{std::move(queue)}, m_profiles{profiles}, m_keeps_events{keeps_events} {}

  struct alignas(common::cache_line) native_slot : enqueued_command {
    /// Of its wait for other lanes. That stays in the queue even if the command does not get there.
    cl::Event barrier;
  };
  native_slot& native_at(std::uint64_t number) { return m_native[number % lane_depth]; }

  [[nodiscard]] cl_command_queue queue() const { return m_queue(); }
  /// For calls that only a lost context can fail. Either thread.
  void note(cl_int status) {
    if (status != CL_SUCCESS && m_lost_with == CL_SUCCESS) m_lost_with = status;
  }
  /// Whether the event's command has ended, well or badly.
  [[nodiscard]] bool is_over(cl_event event);

 private:
  std::int32_t submit(std::uint64_t number) final;
  std::optional<driver_times> conclude(std::uint64_t number, command_end& end) final;

  const open_device* m_device;
  cl::CommandQueue m_queue;
  bool m_profiles;
  bool m_keeps_events;
  std::atomic<cl_int> m_lost_with = CL_SUCCESS;
  std::array<native_slot, lane_depth> m_native;
};

}  // namespace clmux::server
