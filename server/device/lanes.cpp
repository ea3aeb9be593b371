#include "server/device/lanes.hpp"

#include <atomic>
#include <deque>
#include <numeric>

#include "common/channel_layout.hpp"
#include "common/clock.hpp"
#include "server/device/native.hpp"
#include "server/device/output_capture.hpp"

namespace clmux::server {
namespace {

/// What a lane keeps of a command until it has ended.
struct pending_command {
  cl::Event event;
  std::vector<std::shared_ptr<sub_buffer_set>> sub_buffers;
  std::uint64_t enqueued_ns = 0;
  bool profiled = false;
  bool prints = false;
};

/// Makes the OpenCL calls for one command.
struct enqueuer {
  const v1::Device& device;
  cl_command_queue queue;
  pending_command& pending;
  cl_event* event;

  cl_int operator()(std::monostate /*nothing*/) const { return CL_INVALID_OPERATION; }

  cl_int operator()(const launch_command& launch) const {
    cl_kernel kernel = launch.program->native->kernels[launch.kernel]();
    for (cl_uint index = 0; index < launch.arguments.size(); ++index) {
      const cl_int status =
          std::visit([&](const auto& value) { return set(kernel, index, value); }, launch.arguments[index]);
      if (status != CL_SUCCESS) return status;
    }
    pending.prints = launch.signature().prints();
    const auto or_null = [](const launch_command::sizes& sizes) { return sizes.empty() ? nullptr : sizes.data(); };
    return clEnqueueNDRangeKernel(queue, kernel, static_cast<cl_uint>(launch.global.size()), or_null(launch.offset),
                                  launch.global.data(), or_null(launch.local), 0, nullptr, event);
  }

  cl_int operator()(const copy_command& copy) const {
    return clEnqueueCopyBuffer(queue, copy.source->memory->buffer(), copy.target->memory->buffer(), copy.source_offset,
                               copy.target_offset, copy.size, 0, nullptr, event);
  }

  cl_int operator()(const fill_command& fill) const {
    return clEnqueueFillBuffer(queue, fill.buffer->memory->buffer(), fill.pattern.data(), fill.pattern.size(),
                               fill.offset, fill.size, 0, nullptr, event);
  }

  cl_int operator()(const transfer_command& transfer) const {
    cl_mem memory = transfer.buffer->memory->buffer();
    std::byte* host =
        (transfer.other_host != nullptr ? transfer.other_host : transfer.buffer->host.data()) + transfer.offset;
    if (transfer.way == transfer_command::direction::upload) {
      return clEnqueueWriteBuffer(queue, memory, CL_FALSE, transfer.offset, transfer.size, host, 0, nullptr, event);
    }
    return clEnqueueReadBuffer(queue, memory, CL_FALSE, transfer.offset, transfer.size, host, 0, nullptr, event);
  }

  static cl_int set(cl_kernel kernel, cl_uint index, const std::string& value) {
    return clSetKernelArg(kernel, index, value.size(), value.data());
  }

  static cl_int set(cl_kernel kernel, cl_uint index, const local_argument& local) {
    return clSetKernelArg(kernel, index, std::max<std::size_t>(local.size, 1), nullptr);
  }

  cl_int set(cl_kernel kernel, cl_uint index, const buffer_argument& pointer) const {
    cl_mem memory = pointer.buffer ? pointer.buffer->memory->buffer() : nullptr;
    if (pointer.offset % device.base_alignment() != 0) {
      return clSetKernelArgSVMPointer(kernel, index, &pointer.buffer->host[pointer.offset]);
    }
    if (pointer.offset != 0) {
      constexpr std::size_t most_kept = 256;
      std::shared_ptr<sub_buffer_set>& parts = pointer.buffer->memory->parts;
      if (!parts || (parts->size() > most_kept && parts.use_count() == 1)) parts = std::make_shared<sub_buffer_set>();
      pending.sub_buffers.push_back(parts);
      cl_int status = CL_SUCCESS;
      memory = parts->find_or_create(memory, {pointer.offset, pointer.size}, status);
      if (status != CL_SUCCESS) return status;
    }
    return clSetKernelArg(kernel, index, sizeof(cl_mem), &memory);
  }
};

/// Enqueues commands and times them. How their ends are noticed is left to the classes below.
class queue_lane : public lane {
 public:
  queue_lane(const open_device& device, cl::CommandQueue queue, bool profiles)
      : m_device{&device}, m_queue{std::move(queue)}, m_profiles{profiles} {}

  [[nodiscard]] bool profiles() const final { return m_profiles; }
  void flush() final { note(m_queue.flush()); }

  [[nodiscard]] std::int32_t check_context() final {
    flush();
    return m_lost_with;
  }

 protected:
  cl_int enqueue_command(const command& work, bool profiled, bool needs_event) {
    pending_command pending{.enqueued_ns = common::now_ns(), .profiled = profiled && m_profiles};
    cl_event* event = needs_event || pending.profiled ? &pending.event() : nullptr;
    const cl_int status = std::visit(enqueuer{m_device->facts, m_queue(), pending, event}, work);
    if (status == CL_SUCCESS) m_pending.push_back(std::move(pending));
    return status;
  }

  command_end take_oldest(cl_int status) {
    const pending_command& oldest = m_pending.front();
    command_end end{status, std::max(oldest.enqueued_ns, m_last_end_ns), common::now_ns()};
    if (oldest.prints) {
      // Drivers write a kernel's text out when its queue is finished. Nothing is enqueued behind such a kernel.
      note(m_queue.finish());
      end.output = take_standard_output();
    }
    if (oldest.profiled && status == CL_SUCCESS) use_driver_times(oldest, end);
    m_last_end_ns = end.end_ns;
    m_pending.pop_front();
    return end;
  }

  /// For calls that only a lost context can fail.
  void note(cl_int status) {
    if (m_lost_with == CL_SUCCESS) m_lost_with = status;
  }

  [[nodiscard]] cl_command_queue queue() const { return m_queue(); }
  [[nodiscard]] const std::deque<pending_command>& pending() const { return m_pending; }

 private:
  /// The device has a clock of its own, so only differences carry over, and they stay within what was observed.
  static void use_driver_times(const pending_command& ended, command_end& end) {
    cl_ulong queued = 0;
    cl_ulong started = 0;
    cl_ulong finished = 0;
    if (ended.event.getInfo<CL_EVENT_COMMAND_EXECUTION_STATUS>() != CL_COMPLETE ||
        ended.event.getProfilingInfo(CL_PROFILING_COMMAND_QUEUED, &queued) != CL_SUCCESS ||
        ended.event.getProfilingInfo(CL_PROFILING_COMMAND_START, &started) != CL_SUCCESS ||
        ended.event.getProfilingInfo(CL_PROFILING_COMMAND_END, &finished) != CL_SUCCESS || finished < started) {
      return;
    }
    const std::uint64_t duration = std::min(finished - started, end.end_ns - end.start_ns);
    const std::uint64_t start = ended.enqueued_ns + (std::max(started, queued) - queued);
    end.start_ns = std::clamp(start, end.start_ns, end.end_ns - duration);
    end.end_ns = end.start_ns + duration;
    end.estimated = false;
  }

  const open_device* m_device;
  cl::CommandQueue m_queue;
  bool m_profiles;
  std::deque<pending_command> m_pending;
  std::uint64_t m_last_end_ns = 0;
  cl_int m_lost_with = CL_SUCCESS;
};

/// Asks for the oldest event's status, which is also what makes Intel's FPGA runtime advance.
class event_lane final : public queue_lane {
 public:
  /// With `on_end`, the driver says when it is worth asking.
  event_lane(const open_device& device, cl::CommandQueue queue, const std::function<void()>* on_end)
      : queue_lane{device, std::move(queue), true}, m_on_end{on_end} {}

  [[nodiscard]] std::int32_t enqueue(const command& work, bool profiled) override {
    const cl_int status = enqueue_command(work, profiled, true);
    if (status != CL_SUCCESS || m_on_end == nullptr) return status;
    const auto call = [](cl_event, cl_int, void* on_end) { (*static_cast<std::function<void()>*>(on_end))(); };
    note(clSetEventCallback(pending().back().event(), CL_COMPLETE, call, const_cast<std::function<void()>*>(m_on_end)));
    return status;
  }

  [[nodiscard]] std::optional<command_end> poll() override {
    cl_int state = CL_QUEUED;
    // A lost context can report CL_COMPLETE along with its error.
    const cl_int status = pending().front().event.getInfo(CL_EVENT_COMMAND_EXECUTION_STATUS, &state);
    note(status);
    if (status != CL_SUCCESS || state > CL_COMPLETE) return std::nullopt;
    return take_oldest(state);
  }

 private:
  const std::function<void()>* m_on_end;
};

/// Pinned host memory with a word for each lane, and on the device the numbers that may be copied into those words.
struct flag_board {
  /// Commands are numbered modulo this.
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

/// Follows each command with a copy of its number into pinned memory. NVIDIA's driver completes the events of all
/// queues in launch order, so through events one long kernel would hold back every session.
class flag_lane final : public queue_lane {
 public:
  flag_lane(const open_device& device, cl::CommandQueue queue, bool profiles, std::shared_ptr<flag_board> board,
            std::size_t index)
      : queue_lane{device, std::move(queue), profiles},
        m_board{std::move(board)},
        m_flag{&m_board->flags[index].value} {}

  [[nodiscard]] std::int32_t enqueue(const command& work, bool profiled) override {
    const cl_int status = enqueue_command(work, profiled, false);
    if (status != CL_SUCCESS) return status;
    const std::size_t number = (m_taken + pending().size()) % flag_board::numbers;
    note(clEnqueueReadBuffer(queue(), m_board->table(), CL_FALSE, number * sizeof(cl_uint), sizeof(cl_uint), m_flag, 0,
                             nullptr, nullptr));
    return status;
  }

  [[nodiscard]] std::optional<command_end> poll() override {
    if (std::atomic_ref{*m_flag}.load(std::memory_order_acquire) == m_taken) return std::nullopt;
    m_taken = (m_taken + 1) % flag_board::numbers;
    return take_oldest(CL_SUCCESS);
  }

 private:
  std::shared_ptr<flag_board> m_board;
  cl_uint* m_flag;
  /// The number of the last command that `poll` reported.
  cl_uint m_taken = 0;
};

}  // namespace

common::result<std::vector<std::unique_ptr<lane>>> make_lanes(const open_device& device, std::size_t count,
                                                              internal::CompletionPolicy completion,
                                                              const std::function<void()>& on_end) {
  const bool flags = completion == internal::COMPLETION_POLICY_FLAG;
  std::vector<std::unique_ptr<lane>> lanes;
  std::shared_ptr<flag_board> board;
  for (std::size_t index = 0; index < count; ++index) {
    // Profiling costs NVIDIA's queues two fifths of their launch rate, so there only the last quarter have it.
    const bool profiles = !flags || (count > 2 && index >= count - (count + 3) / 4);
    cl_int status = CL_SUCCESS;
    cl::CommandQueue queue{
        clCreateCommandQueue(device.context(), device.device(), profiles ? CL_QUEUE_PROFILING_ENABLE : 0, &status)};
    if (status != CL_SUCCESS) return fail_driver(fmt::format("create {} queues (set fewer `lanes`)", count), status);
    if (!flags) {
      const bool calls_back = completion == internal::COMPLETION_POLICY_CALLBACK;
      lanes.push_back(std::make_unique<event_lane>(device, std::move(queue), calls_back ? &on_end : nullptr));
      continue;
    }
    if (!board) {
      auto made = make_flag_board(device, queue, count);
      if (!made) return common::pass_on(made);
      board = std::move(*made);
    }
    lanes.push_back(std::make_unique<flag_lane>(device, std::move(queue), profiles, board, index));
  }
  return lanes;
}

}  // namespace clmux::server
