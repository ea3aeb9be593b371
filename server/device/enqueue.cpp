#include "server/device/enqueue.hpp"

namespace clmux::server {
namespace {

struct enqueuer {
  const v1::Device& device;
  cl_command_queue queue;
  std::vector<std::shared_ptr<sub_buffer_set>>& sub_buffers;
  cl_event* event;

  cl_int operator()(std::monostate /*nothing*/) const { return CL_INVALID_OPERATION; }

  cl_int operator()(const launch_command& launch) const {
    cl_kernel kernel = launch.program->native->kernels[launch.kernel]();
    for (cl_uint index = 0; index < launch.arguments.size(); ++index) {
      const cl_int status =
          std::visit([&](const auto& value) { return set(kernel, index, value); }, launch.arguments[index]);
      if (status != CL_SUCCESS) return status;
    }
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
      sub_buffers.push_back(parts);
      cl_int status = CL_SUCCESS;
      memory = parts->find_or_create(memory, {pointer.offset, pointer.size}, status);
      if (status != CL_SUCCESS) return status;
    }
    return clSetKernelArg(kernel, index, sizeof(cl_mem), &memory);
  }
};

}  // namespace

cl_int enqueue_command(const v1::Device& device, cl_command_queue queue, const command& work,
                       std::vector<std::shared_ptr<sub_buffer_set>>& sub_buffers, cl_event* event) {
  return std::visit(enqueuer{device, queue, sub_buffers, event}, work);
}

}  // namespace clmux::server
