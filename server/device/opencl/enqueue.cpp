#include "server/device/opencl/enqueue.hpp"

#include "server/device/opencl/arguments.hpp"

namespace clmux::server {
namespace {

cl_mem for_writing(const device_buffer& buffer) {
  memory_of(buffer).shadow.is_current = false;
  return memory_of(buffer).buffer();
}

std::array<std::size_t, 3> origin_at(std::size_t offset, const copy_command::pitches& pitch) {
  return {offset % pitch.row, offset % pitch.slice / pitch.row, offset / pitch.slice};
}

struct enqueuer {
  const open_device& device;
  cl_command_queue queue;
  enqueued_command& made;
  cl_event* event;

  cl_int operator()(std::monostate /*nothing*/) const { return CL_INVALID_OPERATION; }
  cl_int operator()(const replay_command& /*replay*/) const { return CL_INVALID_OPERATION; }

  cl_int operator()(const launch_command& launch) const {
    argument_setter arguments{device, queue, launch, made};
    made.was_refused = true;
    if (const cl_int status = arguments.set_all(); status != CL_SUCCESS) return status;
    const auto or_null = [](const wire::sizes& sizes) { return sizes.empty() ? nullptr : sizes.data(); };
    const cl_int status =
        clEnqueueNDRangeKernel(queue, arguments.kernel(), static_cast<cl_uint>(launch.global.size()),
                               or_null(launch.offset), launch.global.data(), or_null(launch.local), 0, nullptr,
                               event != nullptr && arguments.writes_shadows() ? &made.kernel() : event);
    made.was_refused = status != CL_SUCCESS;
    return made.was_refused ? status : arguments.copy_back(event);
  }

  cl_int operator()(const copy_command& copy) const {
    cl_mem source = memory_of(*copy.source).buffer();
    cl_mem target = for_writing(*copy.target);
    const std::array region{copy.size, copy.rows, copy.slices};
    if (copy.rows == 1 && copy.slices == 1)
      return clEnqueueCopyBuffer(queue, source, target, copy.source_offset, copy.target_offset, copy.size, 0, nullptr,
                                 event);
    const copy_command::pitches& from = copy.source_pitches;
    const copy_command::pitches& to = copy.target_pitches;
    return clEnqueueCopyBufferRect(queue, source, target, origin_at(copy.source_offset, from).data(),
                                   origin_at(copy.target_offset, to).data(), region.data(), from.row, from.slice,
                                   to.row, to.slice, 0, nullptr, event);
  }

  cl_int operator()(const fill_command& fill) const {
    return clEnqueueFillBuffer(queue, for_writing(*fill.buffer), fill.pattern.data(), fill.pattern.size(), fill.offset,
                               fill.size, 0, nullptr, event);
  }

  cl_int operator()(const transfer_command& transfer) const {
    const device_buffer& buffer = *transfer.buffer;
    if (transfer.way == wire::direction::upload) {
      return clEnqueueWriteBuffer(queue, for_writing(buffer), CL_FALSE, transfer.offset, transfer.size, transfer.host,
                                  0, nullptr, event);
    }
    return clEnqueueReadBuffer(queue, memory_of(buffer).buffer(), CL_FALSE, transfer.offset, transfer.size,
                               transfer.host, 0, nullptr, event);
  }
};

}  // namespace

cl_int enqueue_command(const open_device& device, cl_command_queue queue, const command& work, bool wants_event,
                       enqueued_command& made) {
  return std::visit(enqueuer{device, queue, made, wants_event ? &made.last() : nullptr}, work);
}

}  // namespace clmux::server
