#include "server/device/opencl/placement.hpp"

namespace clmux::server {
namespace {

constexpr std::uint32_t highest_channel = 7;

class intel_placement final : public placement {
 public:
  intel_placement(clCreateBufferWithPropertiesINTEL_fn create_buffer, bool has_channels)
      : m_create_buffer{create_buffer}, m_has_channels{has_channels} {}

  [[nodiscard]] common::result<cl::Buffer> create(const cl::Context& context, std::size_t size,
                                                  std::optional<std::uint32_t> location,
                                                  std::optional<std::uint32_t> channel) const override {
    std::vector<cl_mem_properties_intel> properties;
    if (location) properties.insert(properties.end(), {CL_MEM_ALLOC_BUFFER_LOCATION_INTEL, *location});
    // A channel is a hint, so one that the driver would refuse is left out.
    if (channel && m_has_channels && *channel <= highest_channel) {
      properties.insert(properties.end(), {CL_MEM_CHANNEL_INTEL, *channel});
    }
    properties.push_back(0);
    cl_int status = CL_SUCCESS;
    cl::Buffer buffer{m_create_buffer(context(), properties.data(), CL_MEM_READ_WRITE, size, nullptr, &status)};
    if (status != CL_SUCCESS) return fail_driver("place a buffer there", status, common::error_code::memory_allocation);
    return buffer;
  }

  [[nodiscard]] std::uint32_t follow_kernel(const cl::Buffer& buffer, cl::Kernel& kernel,
                                            std::uint32_t parameter) const override {
    // The runtime cannot be asked for a parameter's location, but setting the argument moves an unallocated buffer to
    // it.
    kernel.setArg(parameter, buffer);
    cl_uint location = 0;
    clGetMemObjectInfo(buffer(), CL_MEM_ALLOC_BUFFER_LOCATION_INTEL, sizeof location, &location, nullptr);
    return location;
  }

 private:
  clCreateBufferWithPropertiesINTEL_fn m_create_buffer;
  bool m_has_channels;
};

}  // namespace

std::unique_ptr<placement> find_intel_placement(const cl::Platform& platform, const v1::Device& device) {
  if (!has_extension(device, "cl_intel_mem_alloc_buffer_location")) return nullptr;
  const auto create_buffer =
      extension_function<clCreateBufferWithPropertiesINTEL_fn>(platform, "clCreateBufferWithPropertiesINTEL");
  if (create_buffer == nullptr) return nullptr;
  return std::make_unique<intel_placement>(create_buffer, has_extension(device, "cl_intel_mem_channel_property"));
}

}  // namespace clmux::server
