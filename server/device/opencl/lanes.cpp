#include "server/device/opencl/lanes.hpp"

#include <atomic>
#include <numeric>

#include "server/device/fed_lane.hpp"
#include "server/device/opencl/queue_lane.hpp"

namespace clmux::server {
namespace {

/// Asks for the status of a batch's last event, which is also what makes Intel's FPGA runtime advance.
class event_lane final : public queue_lane {
 public:
  /// With `on_end`, the driver says when it is worth asking.
  event_lane(const open_device& device, cl::CommandQueue queue, const std::function<void()>* on_end)
      : queue_lane{device, std::move(queue), true, true}, m_on_end{on_end} {}

  /// A driver that calls back runs on the host, where a command that waits keeps nothing from others.
  [[nodiscard]] bool can_await(std::span<const awaited_command> /*commands*/) const override {
    return m_on_end != nullptr;
  }

  void enqueue(const lane_order& order) override {
    if (!order.on_other_lanes.empty()) await(order.on_other_lanes);
    batch_lane::enqueue(order);
  }

  bool flush(bool /*is_urgent*/) override {
    feed_all();
    note(clFlush(queue()));
    return true;
  }

 private:
  void feed_all() {
    close_batch();
    while (feed()) continue;
  }

  void await(std::span<const awaited_command> commands) {
    std::vector<cl_event> events;
    for (const awaited_command& each : commands) {
      auto& other = static_cast<event_lane&>(*each.on);
      other.feed_all();
      if (each.is_needed && other.native_at(each.number).last() == nullptr) at(next_number()).is_left_out = true;
      if (cl_event last = other.last_event(other.oldest_number(), each.number + 1)) events.push_back(last);
    }
    feed_all();
    if (events.empty()) return;
    note(clEnqueueBarrierWithWaitList(queue(), static_cast<cl_uint>(events.size()), events.data(),
                                      &native_at(next_number()).barrier()));
  }

  void end_batch(std::uint64_t first, std::uint64_t end) override {
    if (m_on_end == nullptr) return;
    cl_event last = last_event(first, end);
    if (last == nullptr) return (*m_on_end)();
    const auto call = [](cl_event, cl_int, void* on_end) { (*static_cast<std::function<void()>*>(on_end))(); };
    note(clSetEventCallback(last, CL_COMPLETE, call, const_cast<std::function<void()>*>(m_on_end)));
  }

  [[nodiscard]] bool has_ended(std::uint64_t first, std::uint64_t end) override {
    cl_event last = last_event(first, end);
    return last == nullptr || is_over(last);
  }

  /// Null if the driver took none of the batch.
  cl_event last_event(std::uint64_t first, std::uint64_t end) {
    for (; end != first; --end) {
      const native_slot& each = native_at(end - 1);
      if (cl_event last = each.last() != nullptr ? each.last() : each.barrier()) return last;
    }
    return nullptr;
  }

  const std::function<void()>* m_on_end;
};

/// Pinned host memory with a word for each lane, and on the device the numbers that may be copied into those words.
struct flag_board {
  /// A flag counts batches modulo this.
  static constexpr cl_uint numbers = 256;
  static_assert(numbers > lane_depth);

  struct alignas(common::cache_line) flag {
    cl_uint value;
  };

  cl::Buffer table;
  cl::Buffer pinned;
  flag* flags = nullptr;
};

common::result<std::shared_ptr<flag_board>> make_flag_board(const open_device& device, const cl::CommandQueue& queue,
                                                            std::size_t lanes) {
  std::array<cl_uint, flag_board::numbers> numbers{};
  std::iota(numbers.begin(), numbers.end(), 0U);
  const std::size_t size = lanes * sizeof(flag_board::flag);
  auto board = std::make_shared<flag_board>();
  board->table = cl::Buffer{device.context, CL_MEM_READ_WRITE, sizeof numbers};
  board->pinned = cl::Buffer{device.context, CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR, size};
  cl_int status = queue.enqueueWriteBuffer(board->table, CL_TRUE, 0, sizeof numbers, numbers.data());
  if (status == CL_SUCCESS) {
    void* mapped =
        queue.enqueueMapBuffer(board->pinned, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0, size, nullptr, nullptr, &status);
    board->flags = static_cast<flag_board::flag*>(mapped);
  }
  if (status != CL_SUCCESS) return fail_driver("pin memory for completion flags", status);
  std::fill_n(board->flags, lanes, flag_board::flag{});
  return board;
}

/// Follows each batch with a copy of its number into pinned memory. NVIDIA's driver completes the events of all
/// queues in launch order, so through events one long kernel would hold back every session.
class flag_lane : public queue_lane {
 public:
  flag_lane(const open_device& device, cl::CommandQueue queue, bool profiles, std::shared_ptr<flag_board> board,
            std::size_t index)
      : queue_lane{device, std::move(queue), profiles, false},
        m_board{std::move(board)},
        m_flag{&m_board->flags[index].value},
        m_launches_at_once{is_nvidia(device.info)} {}

 private:
  /// A flag behind a profiled command makes its times far slower to get. Its event is as good if no earlier kernel can
  /// hold that back, and if it is brief, since asking for a status slows others' launches.
  bool is_watched_by_event(std::uint64_t first) {
    const slot& only = at(first);
    return only.order.alone && only.order.expected <= batch_time && native_at(first).last() != nullptr;
  }

  void end_batch(std::uint64_t first, std::uint64_t end) override {
    if (is_watched_by_event(first)) return note(m_launches_at_once ? CL_SUCCESS : clFlush(queue()));
    m_flag_before[first % lane_depth] = std::exchange(m_latest_flag, (m_latest_flag + 1) % flag_board::numbers);
    note(clEnqueueReadBuffer(queue(), m_board->table(), CL_FALSE, m_latest_flag * sizeof(cl_uint), sizeof(cl_uint),
                             m_flag, 0, nullptr, nullptr));
    bool needs_flush = !m_launches_at_once;
    for (; first != end; ++first) needs_flush |= std::holds_alternative<transfer_command>(*at(first).order.work);
    if (needs_flush) note(clFlush(queue()));
  }

  [[nodiscard]] bool has_ended(std::uint64_t first, std::uint64_t /*end*/) override {
    if (is_watched_by_event(first)) return is_over(native_at(first).last());
    return std::atomic_ref{*m_flag}.load(std::memory_order_acquire) != m_flag_before[first % lane_depth];
  }

  /// By each batch's first command: what the flag holds until the batch has ended. Written by whichever thread feeds.
  alignas(common::cache_line) std::array<cl_uint, lane_depth> m_flag_before{};
  cl_uint m_latest_flag = 0;
  alignas(common::cache_line) std::shared_ptr<flag_board> m_board;
  cl_uint* m_flag;
  /// Then a flush only costs time. Should the driver ever wait for one, `check_context` makes it.
  bool m_launches_at_once;
};

}  // namespace

common::result<std::vector<std::unique_ptr<lane>>> make_lanes(const open_device& device, const lane_settings& chosen,
                                                              const std::function<void()>& on_end) {
  const std::size_t count = chosen.count;
  const bool flags = chosen.completion == internal::COMPLETION_POLICY_FLAG;
  std::vector<std::unique_ptr<lane>> lanes;
  std::shared_ptr<flag_board> board;
  const auto thread = std::make_shared<feeder>();
  std::vector<batch_lane*> fed;
  for (std::size_t index = 0; index < count; ++index) {
    // Profiling costs NVIDIA's queues two fifths of their launch rate, so there only the last quarter have it.
    const bool profiles = !flags || (count > 2 && index >= count - (count + 3) / 4);
    cl_int status = CL_SUCCESS;
    cl::CommandQueue queue{
        clCreateCommandQueue(device.context(), device.device(), profiles ? CL_QUEUE_PROFILING_ENABLE : 0, &status)};
    if (status != CL_SUCCESS) return fail_driver(fmt::format("create {} queues (set fewer `lanes`)", count), status);
    if (!flags) {
      const bool calls_back = chosen.completion == internal::COMPLETION_POLICY_CALLBACK;
      lanes.push_back(std::make_unique<event_lane>(device, std::move(queue), calls_back ? &on_end : nullptr));
      continue;
    }
    if (!board) {
      auto made = make_flag_board(device, queue, count);
      if (!made) return common::pass_on(made);
      board = std::move(*made);
    }
    auto made = std::make_unique<fed_lane<flag_lane>>(thread, device, std::move(queue), profiles, board, index);
    fed.push_back(made.get());
    lanes.push_back(std::move(made));
  }
  if (flags) thread->start(std::move(fed), chosen.spin);
  return lanes;
}

}  // namespace clmux::server
