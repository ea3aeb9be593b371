#include "server/device/opencl/arguments.hpp"

namespace clmux::server {
namespace {

std::ptrdiff_t memory_arguments(const launch_command& launch) {
  return std::ranges::count_if(launch.arguments, [](const kernel_argument& argument) {
    const auto* pointer = std::get_if<buffer_argument>(&argument);
    return pointer != nullptr && pointer->buffer;
  });
}

/// The sum of OpenCL C's constants for it.
std::uintptr_t sampler_bits(const sampler_argument& sampler) {
  const std::uint32_t filter = sampler.filter == CL_FILTER_LINEAR ? 0x20 : 0x10;
  return (sampler.normalized ? 1 : 0) + 2 * (sampler.addressing - CL_ADDRESS_NONE) + filter;
}

}  // namespace

bool set_raw_pointer(const open_device& device, cl_kernel kernel, cl_uint index, const void* value) {
  return common::number_of(device.info, CL_DEVICE_SVM_CAPABILITIES) != 0 &&
         clSetKernelArgSVMPointer(kernel, index, value) == CL_SUCCESS;
}

cl_int argument_setter::set_all() {
  if (m_launch->program->variables_lost) return CL_INVALID_PROGRAM_EXECUTABLE;
  m_known->resize(m_launch->arguments.size());
  for (cl_uint index = 0; index < m_launch->arguments.size(); ++index) {
    const cl_int status = std::visit([&](const auto& value) { return set(index, value); }, m_launch->arguments[index]);
    if (status != CL_SUCCESS) return status;
  }
  return CL_SUCCESS;
}

cl_int argument_setter::copy_back(cl_event* event) {
  for (const written_shadow& written : m_written) {
    const cl_int status =
        copy_shadow(*written.pixels, written.shadow, false, &written == &m_written.back() ? event : nullptr);
    if (status != CL_SUCCESS) return status;
  }
  return CL_SUCCESS;
}

cl_int argument_setter::set_unless_same(cl_uint index, bool is_memory, std::string_view identity, const void* value) {
  known_argument& known = (*m_known)[index];
  if (known.is_memory == is_memory && std::string_view{known.bytes.data(), known.size} == identity) return CL_SUCCESS;
  const cl_int status = clSetKernelArg(kernel(), index, is_memory ? sizeof(cl_mem) : identity.size(), value);
  known.is_memory = is_memory;
  const bool is_kept = status == CL_SUCCESS && identity.size() <= known.bytes.size();
  known.size = static_cast<std::uint8_t>(is_kept ? identity.copy(known.bytes.data(), identity.size()) : 0);
  return status;
}

cl_int argument_setter::set(cl_uint index, const value_argument& value) {
  const char* bytes = &m_launch->values[value.offset];
  return set_unless_same(index, false, {bytes, value.size}, bytes);
}

cl_int argument_setter::set(cl_uint index, const local_argument& local) {
  (*m_known)[index] = {};
  return clSetKernelArg(kernel(), index, std::max<std::size_t>(local.size, 1), nullptr);
}

cl_int argument_setter::set(cl_uint index, const sampler_argument& sampler) {
  (*m_known)[index] = {};
  // PoCL mistakes a typedef of sampler_t for a pointer, and would read the handle as a buffer's. Its kernels want bits.
  if (is_pocl(m_device->info) && m_launch->signature().parameters(static_cast<int>(index)).type() != "sampler_t" &&
      set_raw_pointer(*m_device, kernel(), index, reinterpret_cast<const void*>(sampler_bits(sampler))))
    return CL_SUCCESS;
  cl_sampler& known = program_of(*m_launch->program).samplers[sampler]();
  if (known == nullptr) {
    known = clCreateSampler(m_device->context(), sampler.normalized ? CL_TRUE : CL_FALSE, sampler.addressing,
                            sampler.filter, &m_status);
  }
  return known != nullptr ? clSetKernelArg(kernel(), index, sizeof(cl_sampler), &known) : m_status;
}

cl_int argument_setter::set(cl_uint index, const buffer_argument& pointer) {
  if (pointer.buffer && pointer.offset == 0 && !pointer.image) {
    cl_mem whole = part_of(pointer);
    const std::uint64_t& serial = memory_of(*pointer.buffer).serial;
    return set_unless_same(index, true, {reinterpret_cast<const char*>(&serial), sizeof serial}, &whole);
  }
  (*m_known)[index] = {};
  const bool is_at_end = pointer.buffer && pointer.size == 0;
  if (is_at_end || (pointer.offset % m_device->info.base_alignment() != 0 && !m_device->info.any_offset())) {
    auto* start = static_cast<std::byte*>(memory_of(*pointer.buffer).buffer.getInfo<CL_MEM_HOST_PTR>());
    return clSetKernelArgSVMPointer(kernel(), index, start + pointer.offset);
  }
  cl_mem memory = nullptr;
  if (pointer.buffer) {
    memory = pointer.image ? image_of(index, pointer) : part_of(pointer);
    if (memory == nullptr) return m_status;
  }
  return clSetKernelArg(kernel(), index, sizeof(cl_mem), &memory);
}

cl_mem argument_setter::part_of(const buffer_argument& pointer) {
  opencl_memory& memory = memory_of(*pointer.buffer);
  // Not written without need, as the dispatch thread may share its cache line.
  if (memory.shadow.is_current) memory.shadow.is_current = false;
  if (pointer.offset == 0) return memory.buffer();
  return views_of(memory).find_or_create({pointer.offset, pointer.size, {}}, [&] {
    const cl_buffer_region region{pointer.offset, pointer.size};
    return clCreateSubBuffer(memory.buffer(), 0, CL_BUFFER_CREATE_TYPE_REGION, &region, &m_status);
  });
}

cl_mem argument_setter::image_of(cl_uint index, const buffer_argument& pixels) {
  v1::Image shape = *pixels.image;
  // PoCL crashes on a launch whose one memory object is an image in a buffer. Its kernels read a plain row alike.
  if (shape.type() == CL_MEM_OBJECT_IMAGE1D_BUFFER && is_pocl(m_device->info) && memory_arguments(*m_launch) == 1)
    shape.set_type(CL_MEM_OBJECT_IMAGE1D);
  view_set::key wanted{pixels.offset, pixels.size, shape.SerializeAsString()};
  opencl_memory& memory = memory_of(*pixels.buffer);
  if (shape.type() == CL_MEM_OBJECT_IMAGE1D_BUFFER) {
    cl_mem part = part_of(pixels);
    if (part == nullptr) return nullptr;
    return views_of(memory).find_or_create(std::move(wanted), [&] { return create_image(shape, part, nullptr); });
  }
  // Other drivers for CPUs may keep an image that is made from host memory in a layout of their own.
  if (!m_device->info.in_place() || !is_pocl(m_device->info)) return shadow_of(index, pixels, shape, std::move(wanted));
  return views_of(memory).find_or_create(
      std::move(wanted), [&] { return create_image(shape, nullptr, &pixels.buffer->host[pixels.offset]); });
}

cl_mem argument_setter::shadow_of(cl_uint index, const buffer_argument& pixels, const v1::Image& shape,
                                  view_set::key wanted) {
  opencl_memory& memory = memory_of(*pixels.buffer);
  shadow_image& shadow = memory.shadow;
  if (shadow.image() == nullptr || shadow.of != wanted) {
    shadow = {std::move(wanted)};
    if (shape.type() == CL_MEM_OBJECT_IMAGE1D_ARRAY && is_nvidia(m_device->info)) {
      v1::Image plane = shape;
      plane.set_type(CL_MEM_OBJECT_IMAGE2D);
      if ((shadow.relay() = create_image(plane, nullptr, nullptr)) == nullptr) return nullptr;
    }
    if ((shadow.image() = create_image(shape, nullptr, nullptr)) == nullptr) return nullptr;
  }
  if (!shadow.is_current) {
    m_status = copy_shadow(pixels, shadow, true, nullptr);
    if (m_status != CL_SUCCESS) return nullptr;
    // On a device that works in place, the worker does not see the client's writes to the buffer. Nor does it see those
    // of commands that are not ordered with this one.
    shadow.is_current = !m_device->info.in_place() && pixels.buffer->holds_image;
  }
  m_shadows.push_back(shadow.image);
  if (m_launch->signature().parameters(static_cast<int>(index)).access_qualifier() != CL_KERNEL_ARG_ACCESS_READ_ONLY)
    m_written.push_back({&pixels, shadow});
  return shadow.image();
}

cl_int argument_setter::copy_shadow(const buffer_argument& pixels, const shadow_image& shadow, bool inwards,
                                    cl_event* event) {
  using triple = std::array<std::size_t, 3>;
  cl_mem buffer = memory_of(*pixels.buffer).buffer();
  const triple region{pixels.image->width(), pixels.image->height(), pixels.image->depth()};
  const auto copy_rows = [&](const cl::Memory& from, const cl::Memory& to) {
    cl_int status = CL_SUCCESS;
    for (triple row{}; row[1] < region[1] && status == CL_SUCCESS; ++row[1]) {
      status = clEnqueueCopyImage(m_queue, from(), to(), row.data(), row.data(), triple{region[0], 1, 1}.data(), 0,
                                  nullptr, nullptr);
    }
    return status;
  };
  const bool is_relayed = shadow.relay() != nullptr;
  cl_mem image = is_relayed ? shadow.relay() : shadow.image();
  if (inwards) {
    const cl_int status = clEnqueueCopyBufferToImage(m_queue, buffer, image, pixels.offset, triple{}.data(),
                                                     region.data(), 0, nullptr, nullptr);
    return status == CL_SUCCESS && is_relayed ? copy_rows(shadow.relay, shadow.image) : status;
  }
  if (const cl_int status = is_relayed ? copy_rows(shadow.image, shadow.relay) : CL_SUCCESS; status != CL_SUCCESS)
    return status;
  return clEnqueueCopyImageToBuffer(m_queue, image, buffer, triple{}.data(), region.data(), pixels.offset, 0, nullptr,
                                    event);
}

cl_mem argument_setter::create_image(const v1::Image& shape, cl_mem buffer, void* host) {
  const cl_image_format format{shape.channel_order(), shape.channel_type()};
  cl_image_desc description{.image_type = shape.type(), .image_width = shape.width()};
  description.buffer = buffer;
  (shape.type() == CL_MEM_OBJECT_IMAGE1D_ARRAY ? description.image_array_size : description.image_height) =
      shape.height();
  (shape.type() == CL_MEM_OBJECT_IMAGE2D_ARRAY ? description.image_array_size : description.image_depth) =
      shape.depth();
  // Some formats can only be read, or only be written.
  cl_mem image = nullptr;
  for (const cl_mem_flags access : {CL_MEM_READ_WRITE, CL_MEM_READ_ONLY, CL_MEM_WRITE_ONLY}) {
    image = clCreateImage(m_device->context(), access | (host != nullptr ? CL_MEM_USE_HOST_PTR : 0), &format,
                          &description, host, &m_status);
    if (m_status != CL_IMAGE_FORMAT_NOT_SUPPORTED) break;
  }
  return image;
}

view_set& argument_setter::views_of(opencl_memory& memory) {
  constexpr std::size_t most_kept = 256;
  if (!memory.views || (memory.views->size() > most_kept && memory.views.use_count() == 1))
    memory.views = std::make_shared<view_set>();
  return *m_made->views.emplace_back(memory.views);
}

}  // namespace clmux::server
