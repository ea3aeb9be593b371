#pragma once

#include <string>
#include <vector>

#include "server/device/opencl/enqueue.hpp"

namespace clmux::server {

/// Whether the driver has SVM, and takes the parameter for a pointer. The kernel then gets exactly this value.
bool set_raw_pointer(const open_device& device, cl_kernel kernel, cl_uint index, const void* value);

/// Gives one launch's arguments to its kernel.
///
/// An image is a buffer to all but kernels. Where the driver cannot use the buffer's bytes as an image, the kernel gets
/// a shadow: that is brought up to date before the launch, and copied back after one that may write to it.
class argument_setter {
 public:
  argument_setter(const open_device& device, cl_command_queue queue, const launch_command& launch,
                  enqueued_command& made)
      : m_device{&device},
        m_queue{queue},
        m_launch{&launch},
        m_made{&made},
        m_known{&program_of(*launch.program).arguments[launch.kernel]} {}

  [[nodiscard]] cl_kernel kernel() const { return program_of(*m_launch->program).kernels[m_launch->kernel](); }
  cl_int set_all();
  [[nodiscard]] bool writes_shadows() const { return !m_written.empty(); }
  /// After the launch. `event` may be null.
  cl_int copy_back(cl_event* event);

 private:
  struct written_shadow {
    const buffer_argument* pixels;
    shadow_image shadow;
  };

  /// Calls the driver unless the argument has those bytes already. For a memory object they are its serial number.
  cl_int set_unless_same(cl_uint index, bool is_memory, std::string_view identity, const void* value);
  cl_int set(cl_uint index, const value_argument& value);
  cl_int set(cl_uint index, const local_argument& local);
  cl_int set(cl_uint index, const sampler_argument& sampler);
  cl_int set(cl_uint index, const buffer_argument& pointer);

  /// Only a copy back gives an event.
  cl_int copy_shadow(const buffer_argument& pixels, const shadow_image& shadow, bool inwards, cl_event* event);

  // These give null, and set `m_status`, if the driver refuses.

  cl_mem part_of(const buffer_argument& pointer);
  cl_mem image_of(cl_uint index, const buffer_argument& pixels);
  cl_mem shadow_of(cl_uint index, const buffer_argument& pixels, const v1::Image& shape, view_set::key wanted);
  cl_mem create_image(const v1::Image& shape, cl_mem buffer, void* host);
  view_set& views_of(opencl_memory& memory);

  const open_device* m_device;
  cl_command_queue m_queue;
  const launch_command* m_launch;
  enqueued_command* m_made;
  std::vector<known_argument>* m_known;
  cl_int m_status = CL_SUCCESS;
  /// A kernel does not keep its arguments alive, and a later one could replace a shadow.
  std::vector<cl::Memory> m_shadows;
  std::vector<written_shadow> m_written;
};

}  // namespace clmux::server
